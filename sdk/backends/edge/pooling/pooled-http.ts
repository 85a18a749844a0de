import type { Cancel } from '../../../../src/leasing/runtime.ts';
import type { ChannelReply } from '../../../../src/leasing/transport.ts';
import type { KeyRequest } from '../../../../src/protocol/messages.ts';
import { ANY_KEY, type Endpoint } from '../endpoint.ts';
import { Http, type HttpCall, type HttpOptions, ONCE } from '../http.ts';
import { watchSilence } from '../silence.ts';
import { KeptAlive } from './kept-alive.ts';
import { Priority, RequestSlots } from './request-slots.ts';

interface PooledOptions extends HttpOptions {
  /** By default it follows from the route. A request that has a `watch` and no priority, as a wait does, takes no slot. */
  priority?: Priority;
}

function priorityOf(route: string | undefined): Priority {
  return route === 'status' || route?.startsWith('acquire') ? Priority.acquire : Priority.lease;
}

/** HTTP for calls that share connections. It bounds the requests in flight, and lets calls share checks and probes. */
export class PooledHttp extends Http {
  readonly #endpoint: Endpoint;
  readonly #slots = new RequestSlots();
  readonly #underWay = new Map<string, Promise<ChannelReply>>();
  readonly #keptAlive: KeptAlive;

  constructor(endpoint: Endpoint) {
    super(endpoint);
    this.#endpoint = endpoint;
    this.#keptAlive = KeptAlive.of(endpoint);
  }

  get hasBacklog(): boolean {
    return this.#slots.hasBacklog;
  }

  /** Only a socket can keep a lease. Over HTTP, such a request is a plain one. */
  override send(key: string, request: KeyRequest, onWaiting?: () => void, dueAtMs?: number): HttpCall {
    const { keepMs, keep, stop, ...plain } = request as KeyRequest & Record<string, unknown>;
    return super.send(key, plain as KeyRequest, onWaiting, dueAtMs);
  }

  override call(
    key: string,
    route: string | undefined,
    body: object | undefined,
    options: PooledOptions,
  ): HttpCall {
    const send = () => super.call(key, route, body, options);
    const priority = options.priority ?? (options.watch ? undefined : priorityOf(route));
    return priority === undefined ? send() : this.#inSlot(priority, send);
  }

  get freshSinceMs(): number {
    return this.#keptAlive.usedUpAtMs;
  }

  /** Those who ask soon after share the request. A check of a silence first gets rid of old connections. */
  override check(key: string, silentSinceMs?: number): Promise<ChannelReply> {
    if (silentSinceMs !== undefined && !this.pausedBy()) this.#keptAlive.useUp(this.#endpoint, silentSinceMs);
    // A request that went on an old connection is not worth sharing.
    const name = `check ${this.freshSinceMs} ${key}`;
    return this.#share(name, this.#endpoint.timeoutMs / 8, () => this.#askOnce(key, Priority.check));
  }

  override probe(key: string): Promise<ChannelReply> {
    return this.#share(`probe ${key}`, Infinity, () => super.probe(key));
  }

  protected override exchange(url: string, init: RequestInit): Promise<[Response, string]> {
    return this.#keptAlive.count(this.#endpoint, super.exchange(url, init));
  }

  #inSlot(priority: Priority, send: () => HttpCall): HttpCall {
    const { heard, timeoutMs } = this.#endpoint;
    let sent: HttpCall | undefined;
    let stopWatching: Cancel | undefined;
    let resolve: (reply: ChannelReply) => void;
    const reply = new Promise<ChannelReply>((settle) => {
      resolve = settle;
    });
    const finish = (last: ChannelReply) => {
      stopWatching?.();
      resolve(last);
      freeSlot();
    };
    const freeSlot = this.#slots.take(priority, () => {
      stopWatching?.();
      sent = send();
      void sent.reply.then(finish);
    });
    if (!sent) {
      // A request that waits for a slot is in no trouble for as long as the service answers the others.
      const progressAtMs = () => heard.lastAtMs(ANY_KEY);
      stopWatching = watchSilence(
        this.#endpoint,
        { key: ANY_KEY, http: this, progressAtMs, slowMs: timeoutMs },
        finish,
      );
    }
    return {
      reply,
      abort(last) {
        sent?.abort(last);
        finish(last);
      },
    };
  }

  #askOnce(key: string, priority?: Priority): Promise<ChannelReply> {
    const options: PooledOptions = { priority, watch: (fail) => watchSilence(this.#endpoint, ONCE, fail) };
    return super.probe(key, options);
  }

  #share(name: string, forMs: number, ask: () => Promise<ChannelReply>): Promise<ChannelReply> {
    const shared = this.#underWay.get(name);
    if (shared) return shared;
    const reply = ask();
    const forget = () => {
      cancel();
      if (this.#underWay.get(name) === reply) this.#underWay.delete(name);
    };
    const cancel = this.#endpoint.host.clock.after(forMs, forget);
    this.#underWay.set(name, reply);
    void reply.then(forget);
    return reply;
  }
}
