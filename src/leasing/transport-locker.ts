import { LockError } from '../protocol/lock-error.ts';
import { type Held, isHeld, type KeyReport, type Terms } from '../protocol/messages.ts';
import { errorOf } from './errors.ts';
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
import { type GrantContext, MAX_EXPIRED_GRANTS, RenewingGrant, validUntil } from './renewing-grant.ts';
import { sendWithRetries, type TimedReply } from './retry.ts';
import { newId, onAbort, type Runtime, type Signal, waitBriefly } from './runtime.ts';
import { type Channel, isUnreachable, type Transport } from './transport.ts';
import { waitForTurn } from './wait-for-turn.ts';
import { pushOrPoll } from './watch.ts';

/** A request from a layer that must see, and add to, what is said to the key. */
export interface TappedRequest extends LockRequest {
  /** Returns the channel to use in place of the one that was opened. */
  tap?(channel: Channel, context: GrantContext): Channel;
}

/** Turns a transport's requests and replies into grants. It makes the ids, retries, and cancels what is abandoned. */
export class TransportLocker implements Locker, GrantContext {
  readonly scope: Scope;
  readonly runtime: Runtime;
  readonly timeoutMs: number;
  closed = false;
  readonly #transport: Transport;
  readonly #unfinished = new Set<Promise<unknown>>();

  constructor(transport: Transport, scope: Scope, runtime: Runtime) {
    this.#transport = transport;
    this.timeoutMs = transport.timeoutMs;
    this.scope = scope;
    this.runtime = runtime;
  }

  async acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    // A grant that ran out on its way here is asked for again. Even a call that cannot wait gets this many tries.
    const MIN_TRIES = 3;

    for (let tries = 1; ; tries++) {
      wait.signal?.throwIfAborted();
      const outcome = await this.#tryOnce(request, wait);
      if (outcome) return outcome;
      if (tries >= (this.runtime.clock.nowMs() >= wait.deadlineMs ? MIN_TRIES : MAX_EXPIRED_GRANTS)) {
        throw new LockError(
          'queue_full',
          'Each grant ran out before it arrived. Raise ttlMs above the round trip.',
        );
      }
      wait.onWaiting?.(true);
    }
  }

  async resume(ticket: Ticket, { signal }: WaitOptions): Promise<Grant> {
    const channel = this.openChannel(ticket.key, ticket.id, ticket.terms);
    const { reply, sentAtMs } = await this.#renew(channel, ticket.id, signal).catch((reason) => {
      channel.close(false);
      throw reason;
    });
    if (isHeld(reply) && reply.fence === ticket.fence)
      return new RenewingGrant(this, ticket, channel, reply, sentAtMs);
    channel.close(reply.status === 'not_held');
    throw isHeld(reply) ? new LockError('lease_lost', 'The lease ended. Acquire again.') : errorOf(reply);
  }

  async inspect(key: string): Promise<KeyReport> {
    const channel = this.openChannel(key);
    const { reply } = await sendWithRetries(channel, { op: 'status' }, this.runtime, {
      timeoutMs: this.timeoutMs,
    });
    channel.close(true);
    if (reply.status !== 'ok') throw errorOf(reply);
    return { holders: reply.holders, waiting: reply.waiting, waiters: reply.waiters };
  }

  watch(key: string, listener: ReportListener, signal: Signal): Promise<never> {
    return pushOrPoll(this.#transport, this, key, listener, signal);
  }

  async forceRelease(key: string, fence?: number): Promise<number> {
    const channel = this.openChannel(key);
    // A second forced release could hit the next holder, so it is never sent again.
    const reply = await channel.send({ op: 'force-release', fence });
    channel.close(true);
    if (reply.status !== 'released') throw errorOf(reply);
    return reply.count ?? 0;
  }

  probe(): Promise<boolean> {
    return this.#transport.probe();
  }

  async close(): Promise<void> {
    await Promise.all(this.#unfinished);
    this.closed = true;
    await this.#transport.close();
  }

  finishFirst<T>(work: Promise<T>): Promise<T> {
    this.#unfinished.add(work);
    this.runtime.keepAlive(work.then(() => this.#unfinished.delete(work)));
    return work;
  }

  openChannel(key: string, id?: string, terms?: Terms): Channel {
    return this.#transport.open(key, id, terms);
  }

  /** Returns nothing if the lease was over before it could be used. */
  async #tryOnce(
    { key, mode, terms, autoRenew, tap }: TappedRequest,
    wait: WaitOptions,
  ): Promise<Grant | Done | undefined> {
    const id = newId(this.runtime);
    const opened = this.openChannel(key, id, terms);
    const channel = tap?.(opened, this) ?? opened;
    let answer: TimedReply;
    try {
      answer = await waitForTurn(
        channel,
        { op: `acquire-for-${mode}`, id, ...terms },
        wait,
        this.timeoutMs,
        this.runtime,
      );
      // The renewal below holds up the whole queue for a round trip. A later start for the count may spare it.
      // A lease with a grace can end long before its TTL, and then that renewal is what finds out.
      if (autoRenew && terms.graceMs === undefined)
        answer.sentAtMs = Math.max(answer.sentAtMs, opened.grantedAfterMs ?? -Infinity);
      if (isHeld(answer.reply) && this.#leftMs(answer.sentAtMs, answer.reply) < answer.reply.ttlMs / 2) {
        // Validity counts from when the request was sent, so a long wait uses it up. A renewal restores it.
        answer = await this.#renew(channel, id, wait.signal);
      }
      wait.signal?.throwIfAborted();
    } catch (reason) {
      await waitBriefly(this.runtime, this.#cancel(channel, id));
      throw reason;
    }

    const { reply, sentAtMs, inDoubt } = answer;
    if (isHeld(reply) && this.#leftMs(sentAtMs, reply) > 0) {
      return new RenewingGrant(this, { key, id, fence: reply.fence, terms }, channel, reply, sentAtMs);
    }
    if (isUnreachable(reply)) void this.#cancel(channel, id);
    else if (inDoubt || isHeld(reply)) await waitBriefly(this.runtime, this.#cancel(channel, id));
    else channel.close(true);

    if (reply.status === 'done') return { done: true, value: reply.value };
    if (isHeld(reply) || reply.status === 'not_held') return undefined;
    throw errorOf(reply);
  }

  /** It rejects only with the signal's reason. */
  #renew(channel: Channel, id: string, signal: Signal | undefined): Promise<TimedReply> {
    return new Promise((resolve, reject) => {
      const unlisten = onAbort(signal, reject);
      sendWithRetries(channel, { op: 'renew', id }, this.runtime, { timeoutMs: this.timeoutMs, signal })
        .then((answer) => resolve({ ...answer, inDoubt: true }), reject)
        .finally(unlisten);
    });
  }

  #leftMs(sentAtMs: number, held: Held): number {
    return validUntil(sentAtMs, held) - this.runtime.clock.nowMs();
  }

  /** Ends an acquisition that nobody will use, whether it waits, was granted this instant, or is still on its way. */
  #cancel(channel: Channel, id: string): Promise<void> {
    const request = { op: 'release', id, unused: true } as const;
    return this.finishFirst(
      sendWithRetries(channel, request, this.runtime, { overloadMs: this.timeoutMs }).then(({ reply }) =>
        channel.close(!isUnreachable(reply)),
      ),
    );
  }
}
