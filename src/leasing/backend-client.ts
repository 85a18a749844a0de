import type { LockError } from '../protocol/lock-error.ts';
import {
  type AdminRequest,
  type Failure,
  isFailure,
  type KeyReport,
  type KeyRequest,
  type Reply,
} from '../protocol/messages.ts';
import { reportIn } from '../protocol/replies.ts';
import { Timer } from './clock.ts';
import { type Connector, isUnreachable } from './connector.ts';
import type { BackendContext } from './context.ts';
import { errorOf } from './errors.ts';
import { type KeeperFor, KeyClient, type KeyClients } from './key-client.ts';
import { SocketBudget, type SocketSource } from './links/socket-budget.ts';
import { Liveness } from './liveness.ts';
import type {
  Done,
  Grant,
  Locker,
  LockRequest,
  ReportListener,
  Scope,
  Ticket,
  WaitOptions,
} from './locker.ts';
import { Renewer } from './renewer.ts';
import { onlyOnce, type SendOptions } from './requests/patience.ts';
import { Retry, RetryAfter } from './requests/retry.ts';
import { Window } from './requests/window.ts';
import type { Runtime } from './runtime.ts';
import { Abort, type Signal } from './signal.ts';
import { resumeGrant } from './take-grant.ts';
import { pushOrPoll } from './watch.ts';

export interface BackendSettings {
  scope: Scope;
  connector: Connector;
  /** For a backend that is reached over a network. Any other is not waited for, and has no window. */
  remote?: {
    /** Names it in messages. */
    name: string;
    /** How long it may fail or say nothing before it is down. */
    timeoutMs: number;
    /** The most acquires that may be unanswered. */
    maxUnanswered(): number;
  };
  /** For the service, whose lasting connections are kept within a budget. */
  sockets?: Pick<SocketSource, 'connector' | 'allKeys' | 'isPreferred'>;
  keeperFor?: KeeperFor | undefined;
}

const SWEEP_MS = 1000;

/** One client's use of one backend. It makes a locker of a connector, with a `KeyClient` for each key in use. */
export class BackendClient implements Locker, KeyClients {
  readonly scope: Scope;
  readonly keeperFor: KeeperFor | undefined;
  readonly #settings: BackendSettings;
  readonly #runtime: Runtime;
  readonly #retryAfter = new RetryAfter();
  readonly #socketSource: SocketSource | undefined;
  /** A Worker's requests can share no timer and no connection, so there this is absent, and `#keys` stays empty. */
  readonly #shared: BackendContext | undefined;
  readonly #keys = new Map<string, KeyClient>();
  readonly #unfinished = new Set<Promise<unknown>>();
  readonly #sweeper: Timer;
  #wasUp = true;

  constructor(settings: BackendSettings, runtime: Runtime) {
    this.scope = settings.scope;
    this.keeperFor = settings.keeperFor;
    this.#settings = settings;
    this.#runtime = runtime;
    this.#socketSource = settings.sockets && { ...settings.sockets, failures: 0, restUntilMs: -Infinity };
    this.#shared = runtime.sharesIo ? this.#newContext() : undefined;
    this.#sweeper = new Timer(runtime.clock, () => this.#sweep());
  }

  acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    if (wait.signal?.aborted) return Promise.reject(wait.signal.reason);
    return this.clientFor(request.key).acquire(request, wait);
  }

  resume(ticket: Ticket, wait: WaitOptions): Promise<Grant> {
    return resumeGrant(this.clientFor(ticket.key), ticket, wait);
  }

  async inspect(key: string): Promise<KeyReport> {
    const reply = await this.#ask(key, { op: 'status' });
    if (reply.status !== 'ok') throw errorOf(reply);
    return reportIn(reply);
  }

  watch(key: string, listener: ReportListener, signal: Signal): Promise<never> {
    return pushOrPoll(this.context(), this, key, listener, signal);
  }

  forceRelease(key: string, fence?: number, reason?: string): Promise<number> {
    return this.administer(key, { op: 'force-release', fence, reason });
  }

  async administer(key: string, request: AdminRequest): Promise<number> {
    // A second copy could hit the next holder, the next success or a newer cap, so none is sent.
    const reply = await this.#ask(key, request, onlyOnce(this.context()));
    if (isFailure(reply)) throw errorOf(reply);
    return 'count' in reply ? (reply.count ?? 0) : 0;
  }

  async probe(): Promise<LockError | undefined> {
    const { liveness, timeoutMs, connector } = this.context();
    const failure = await (timeoutMs > 0 ? liveness.probe() : connector.probe?.(new Abort()));
    // One failed probe does not mark down a backend that is answering. Nor does a first `Retry-After`.
    const isFirstPause =
      this.#retryAfter.count < 2 && this.#retryAfter.leftMs(this.#runtime.clock.nowMs()) > 0;
    const isInDoubt = this.#wasUp && (liveness.hasAnsweredWithin(timeoutMs) || isFirstPause);
    this.#wasUp = !failure || failure.status === 'queue_full' || isInDoubt;
    return this.#wasUp ? undefined : errorOf(failure as Failure);
  }

  async close(): Promise<void> {
    for (const client of this.#keys.values()) client.giveBack();
    while (this.#unfinished.size > 0) await Promise.all(this.#unfinished);
    for (const client of this.#keys.values()) client.close();
    this.#sweeper.cancel();
    this.#shared?.liveness.close();
    this.#shared?.renewer.close();
    this.#socketSource?.allKeys()?.close?.();
    await this.#settings.connector.close?.();
  }

  clientFor(key: string): KeyClient {
    let client = this.#keys.get(key);
    if (client) return client;
    client = new KeyClient(key, this.context(), this);
    if (!this.#shared) return client;
    this.#keys.set(key, client);
    if (client.routes) this.#sweeper.runWithin(SWEEP_MS);
    return client;
  }

  forget({ key }: KeyClient): void {
    this.#keys.delete(key);
  }

  async #ask(key: string, message: KeyRequest, options?: SendOptions): Promise<Reply> {
    const acquisition = this.clientFor(key).open('');
    const { reply } = await acquisition.send(message, options).answer;
    acquisition.close(true);
    return reply;
  }

  #sweep(): void {
    const nowMs = this.#runtime.clock.nowMs();
    for (const client of this.#keys.values()) client.sweep(nowMs);
    if (this.#keys.size > 0) this.#sweeper.runWithin(SWEEP_MS);
  }

  context(): BackendContext {
    return this.#shared ?? this.#newContext();
  }

  #newContext(): BackendContext {
    const runtime = this.#runtime;
    const { scope, connector, remote } = this.#settings;
    const timeoutMs = remote?.timeoutMs ?? 0;
    const probe = remote && connector.probe && ((signal: Signal) => this.#probe(signal));
    return {
      runtime,
      scope,
      timeoutMs,
      connector,
      sockets: this.#socketSource && new SocketBudget(this.#socketSource, runtime),
      liveness: new Liveness(runtime.clock, timeoutMs, remote?.name ?? '', probe),
      retry: new Retry(runtime),
      retryAfter: this.#retryAfter,
      renewer: new Renewer(runtime.clock),
      window: remote && new Window(remote.maxUnanswered, timeoutMs),
      finishFirst: (work) => {
        if (this.#shared) this.#unfinished.add(work);
        runtime.keepAlive(work.then(() => this.#unfinished.delete(work)));
      },
    };
  }

  /** During a pause that the backend asked for, not even a probe is sent. */
  async #probe(signal: Signal): Promise<Failure | undefined> {
    const { clock } = this.#runtime;
    if (this.#retryAfter.leftMs(clock.nowMs()) > 0) return this.#retryAfter.failure;
    const failure = await this.#settings.connector.probe?.(signal);
    if (failure && isUnreachable(failure)) this.#retryAfter.note(failure, clock.nowMs());
    return failure;
  }
}
