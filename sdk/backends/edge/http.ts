import { messageOf } from '../../../src/core/lock-error.ts';
import { HTTP_CODES, isAcquire, isFailure, type KeyRequest, type Reply } from '../../../src/core/messages.ts';
import { isUnreachable, type LineReply, unreachable } from '../../../src/leasing/link.ts';
import type { Cancel } from '../../../src/leasing/runtime.ts';
import { keyUrl, type Route } from './route.ts';
import { watchSilence } from './silence.ts';
import { readMessage } from './wire.ts';

/** A new connection waits behind every other that this process opens at once. */
export const CONNECT_STALL_TIMEOUTS = 15;

export interface HttpCall {
  reply: Promise<LineReply>;
  /** Ends the call with this reply, and drops its connection. */
  abort(reply: LineReply): void;
}

/** Requests to the service over HTTP. */
export class Http {
  readonly #route: Route;
  #check: { startedAtMs: number; reply: Promise<LineReply> } | undefined;

  constructor(route: Route) {
    this.#route = route;
  }

  send(key: string, request: KeyRequest, onQueued?: () => void): HttpCall {
    const route = this.#route;
    const { op, ...fields } = request;
    const headers = { authorization: `Bearer ${route.token}`, 'content-type': 'application/json' };
    const [url, init] =
      op === 'status'
        ? [keyUrl(route, op, key), { headers }]
        : [`${route.url}/v1/${op}`, { method: 'POST', headers, body: JSON.stringify({ key, ...fields }) }];

    const waits = isAcquire(request) && request.waitMs !== 0;
    const call = this.#start(url, init, (fail) =>
      waits
        ? this.#watchWait(key, fail, onQueued)
        : watchSilence(route, { key, stallTimeouts: CONNECT_STALL_TIMEOUTS }, fail),
    );
    void call.reply.then((reply) => isUnreachable(reply) || route.heard.touch(key));
    return call;
  }

  checkHealth(): Promise<LineReply> {
    const route = this.#route;
    return this.#start(`${route.url}/healthz`, {}, (fail) => watchSilence(route, { stallTimeouts: 1 }, fail))
      .reply;
  }

  #start(url: string, init: RequestInit, watch: (fail: HttpCall['abort']) => Cancel): HttpCall {
    const controller = new AbortController();
    let finish!: HttpCall['abort'];
    const reply = new Promise<LineReply>((resolve) => {
      finish = (last) => {
        stopWatching();
        resolve(last);
      };
    });
    const abort = (last: LineReply) => {
      finish(last);
      controller.abort();
    };
    const stopWatching = watch(abort);
    // A redirect would carry the token, or the lock, to some other service.
    void this.#fetch(url, { ...init, redirect: 'manual', signal: controller.signal }).then(finish);
    return { reply, abort };
  }

  async #fetch(url: string, init: RequestInit): Promise<LineReply> {
    const route = this.#route;
    try {
      const response = await route.fetch(url, init);
      const message = readMessage(await response.text());
      if (message && response.status === (isFailure(message) ? HTTP_CODES[message.status] : 200))
        return message as Reply;
      return unreachable(
        `${route.url} answered HTTP ${response.status}, but not as Herdlock does. Check the url.`,
      );
    } catch (error) {
      const cause = (error as Error | undefined)?.cause;
      return unreachable(`Could not reach ${route.url}: ${(cause && messageOf(cause)) || messageOf(error)}.`);
    }
  }

  /** No reply is due during a wait, so the service is asked now and then whether it is still there. */
  #watchWait(key: string, fail: HttpCall['abort'], onQueued?: () => void): Cancel {
    const { platform, timeoutMs, heard } = this.#route;
    const { clock } = platform;
    let stopped = false;
    const check = async () => {
      const askedAtMs = clock.nowMs();
      const reply = await this.#sharedCheck();
      if (stopped) return;
      if (isUnreachable(reply) && heard.lastAtMs(key) < askedAtMs) fail(reply);
      else cancelCheck = clock.after(timeoutMs, check);
    };
    let cancelCheck = clock.after(timeoutMs, check);
    // HTTP never says "queued". A request that has not failed by now has found its place.
    const cancelQueued = clock.after(timeoutMs / 4, () => onQueued?.());
    return () => {
      stopped = true;
      cancelCheck();
      cancelQueued();
    };
  }

  /** However many wait, one check in each timeout serves them all. */
  #sharedCheck(): Promise<LineReply> {
    const { platform, timeoutMs } = this.#route;
    if (!platform.sharesIo) return this.checkHealth();
    const nowMs = platform.clock.nowMs();
    if (!this.#check || nowMs - this.#check.startedAtMs > 0.9 * timeoutMs) {
      const check = { startedAtMs: nowMs, reply: this.checkHealth() };
      // Bad news is not kept: a waiter that has reconnected since must not be failed by it.
      void check.reply.then((reply) => {
        if (isUnreachable(reply)) check.startedAtMs = -Infinity;
      });
      this.#check = check;
    }
    return this.#check.reply;
  }
}
