import { type Cancel, newId } from '../../../src/leasing/runtime.ts';
import { type ChannelReply, isUnreachable, unreachable } from '../../../src/leasing/transport.ts';
import { messageOf } from '../../../src/protocol/lock-error.ts';
import {
  HTTP_CODES,
  isAcquire,
  isFailure,
  type KeyRequest,
  mayWait,
  type Reply,
} from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import { ANY_KEY, type Endpoint, heardFrom, keyUrl } from './endpoint.ts';
import { explain, retryAfterMs } from './foreign-reply.ts';
import { watchSilence } from './silence.ts';

/** What a request is for. When requests have to wait for each other, each kind goes ahead of those before it. */
export const Priority = { acquire: 0, lease: 1, check: 2 } as const;
export type Priority = (typeof Priority)[keyof typeof Priority];

interface Slots {
  take(priority: Priority, start: () => void): Cancel;
}

export interface HttpCall {
  reply: Promise<ChannelReply>;
  /** Ends the call with this reply, and drops its connection. */
  abort(reply: ChannelReply): void;
}

export interface HttpOptions {
  /** Absent for a request that takes no slot. */
  priority?: Priority;
  /** Watches the request once it is sent. The default expects a prompt reply. */
  watch?(fail: HttpCall['abort']): Cancel;
  /** The request is sent in spite of a `Retry-After` that ends later than this. */
  dueAtMs?: number;
}

/** Requests to the service over HTTP. */
export class Http {
  readonly #endpoint: Endpoint;
  readonly #slots: Slots | undefined;
  /** The checks and probes that others may share. */
  readonly #underWay: Map<string, Promise<ChannelReply>>;
  /** About how many kept-alive connections `fetch` has in its pool for us. A Worker has no pool of its own. */
  #idleConnections = 0;
  #pause: { untilMs: number; failure: ChannelReply } | undefined;

  constructor(endpoint: Endpoint, slots?: Slots) {
    this.#endpoint = endpoint;
    this.#slots = slots;
    this.#underWay = endpoint.host.shared.map();
  }

  /** The failure that asked for a pause with `Retry-After`, if the pause is still on and ends before `dueAtMs`. */
  pausedBy(dueAtMs = Infinity): ChannelReply | undefined {
    const untilMs = this.#pause?.untilMs ?? -Infinity;
    return this.#endpoint.host.clock.nowMs() < untilMs && untilMs < dueAtMs
      ? this.#pause?.failure
      : undefined;
  }

  send(key: string, request: KeyRequest, onWaiting?: () => void): HttpCall {
    // Only a socket can keep a lease. Over HTTP, such a request is a plain one.
    const { op, keepMs, keep, stop, ...fields } = request as KeyRequest & Record<string, unknown>;
    if (mayWait(request)) {
      return this.call(key, op, { key, ...fields }, { watch: (fail) => this.#watchWait(fail, onWaiting) });
    }
    const priority = isAcquire(request) || op === 'status' ? Priority.acquire : Priority.lease;
    return this.call(key, op, op === 'status' ? undefined : { key, ...fields }, { priority });
  }

  /** Sends `body` to `/v1/route`. With no route it asks for `/healthz`. */
  call(key: string, route: string | undefined, body: object | undefined, options: HttpOptions): HttpCall {
    const endpoint = this.#endpoint;
    const {
      priority,
      dueAtMs,
      watch = (fail) => watchSilence(endpoint, { key, check: this.check }, fail),
    } = options;
    const controller = new AbortController();
    let stopWatching: Cancel | undefined;
    let freeSlot: Cancel | undefined;
    let finish!: HttpCall['abort'];
    const reply = new Promise<ChannelReply>((resolve) => {
      finish = (last) => {
        stopWatching?.();
        resolve(last);
        freeSlot?.();
      };
    });
    const abort = (last: ChannelReply) => {
      controller.abort();
      finish(last);
    };
    const start = () => {
      stopWatching?.();
      stopWatching = watch(abort);
      void this.#fetch(key, route, body, controller.signal, dueAtMs).then(finish);
    };
    if (priority === undefined || !this.#slots) start();
    else freeSlot = this.#slots.take(priority, start);
    // A request that waits for a slot is in no trouble for as long as the service answers the others.
    const progressAtMs = () => endpoint.heard.lastAtMs(ANY_KEY);
    stopWatching ??= watchSilence(
      endpoint,
      { key: ANY_KEY, check: this.check, progressAtMs, slowMs: endpoint.timeoutMs },
      abort,
    );
    return { reply, abort };
  }

  /**
   * Asks the key whether it is there, once. Those who ask soon after share the request.
   * `afresh` makes sure that it goes on a new connection.
   */
  readonly check = (key: string, afresh = false): Promise<ChannelReply> => {
    return this.#share(`check ${afresh} ${key}`, this.#endpoint.timeoutMs / 8, () => {
      if (afresh) this.#useUpIdleConnections();
      return this.#askHarmlessly(key, { priority: Priority.check, watch: this.#watchOnce });
    });
  };

  /** Asks the key whether it is there. If the reply is late, it checks on other connections, as for any request. */
  probe(key: string): Promise<ChannelReply> {
    return this.#share(`probe ${key}`, Infinity, () =>
      this.#askHarmlessly(key, { priority: Priority.lease }),
    );
  }

  /** The renewal of a lease that does not exist reaches the key, but changes nothing and costs no write. */
  #askHarmlessly(key: string, options: HttpOptions): Promise<ChannelReply> {
    if (key === ANY_KEY) return this.call(key, undefined, undefined, options).reply;
    return this.call(key, 'renew', { key, id: newId(this.#endpoint.host) }, options).reply;
  }

  #share(name: string, forMs: number, ask: () => Promise<ChannelReply>): Promise<ChannelReply> {
    const shared = this.#underWay.get(name);
    if (shared) return shared;
    const reply = ask();
    const forget = () => {
      cancel?.();
      if (this.#underWay.get(name) === reply) this.#underWay.delete(name);
    };
    const cancel = this.#endpoint.host.shared.after(forMs, forget);
    this.#underWay.set(name, reply);
    void reply.then(forget);
    return reply;
  }

  /**
   * After a freeze or a NAT's timeout, every kept-alive connection may be dead, and `fetch` has no way to ask for
   * a new one. So each is given a request to be busy with, and the request after them has to connect afresh.
   */
  #useUpIdleConnections(): void {
    for (let left = this.#idleConnections; left > 0; left--) {
      void this.#askHarmlessly(ANY_KEY, { watch: this.#watchOnce });
    }
  }

  readonly #watchOnce = (fail: HttpCall['abort']): Cancel =>
    watchSilence(this.#endpoint, { key: ANY_KEY, stallTimeouts: 1 }, fail);

  async #fetch(
    key: string,
    route: string | undefined,
    body: object | undefined,
    signal: AbortSignal,
    dueAtMs?: number,
  ): Promise<ChannelReply> {
    const endpoint = this.#endpoint;
    const { url, host } = endpoint;
    const paused = this.pausedBy(dueAtMs);
    if (paused) return paused;
    const headers = {
      ...(route && { authorization: `Bearer ${endpoint.token}`, 'content-type': 'application/json' }),
      ...(host.userAgent && { 'user-agent': host.userAgent }),
    };
    const to = route ? (body ? `${url}/v1/${route}` : keyUrl(endpoint, route, key)) : `${url}/healthz`;
    this.#idleConnections = Math.max(0, this.#idleConnections - 1);
    try {
      // A redirect would carry the token, or the lock, to some other service.
      const init = { headers, redirect: 'manual', signal } as const;
      const response = await endpoint.fetch(
        to,
        body ? { ...init, method: 'POST', body: JSON.stringify(body) } : init,
      );
      const text = await response.text();
      const message = readMessage(text);
      const isOurs = message && response.status === (isFailure(message) ? HTTP_CODES[message.status] : 200);
      const reply = isOurs ? (message as Reply) : unreachable(explain(url, response.status, text));
      if (this.#slots) this.#idleConnections++;
      if (isUnreachable(reply)) {
        const pauseMs = retryAfterMs(response.headers?.get('retry-after'), host.clock.wallMs());
        if (pauseMs > 0) this.#pause = { untilMs: host.clock.nowMs() + pauseMs, failure: reply };
      } else heardFrom(endpoint, key);
      return reply;
    } catch (error) {
      const cause = (error as Error | undefined)?.cause;
      return unreachable(`Could not reach ${url}: ${(cause && messageOf(cause)) || messageOf(error)}.`);
    }
  }

  /** No reply is due during a wait. So whenever the service has been quiet for a timeout, it is probed. */
  #watchWait(fail: HttpCall['abort'], onWaiting?: () => void): Cancel {
    const { host, timeoutMs, heard } = this.#endpoint;
    const { clock } = host;
    let stopped = false;
    const probeIfQuiet = async () => {
      const untilDueMs = () => heard.lastAtMs(ANY_KEY) + timeoutMs - clock.nowMs();
      const reply = untilDueMs() > 0 ? undefined : await this.probe(ANY_KEY);
      if (stopped) return;
      if (reply && isUnreachable(reply)) fail(reply);
      else cancelProbe = clock.after(untilDueMs(), probeIfQuiet);
    };
    let cancelProbe = clock.after(timeoutMs, probeIfQuiet);
    // HTTP never says "queued". A request that has not failed by now has found its place.
    const cancelWaiting = clock.after(timeoutMs / 4, () => onWaiting?.());
    return () => {
      stopped = true;
      cancelProbe();
      cancelWaiting();
    };
  }
}
