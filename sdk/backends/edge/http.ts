import type { Cancel } from '../../../src/leasing/runtime.ts';
import { type ChannelReply, isUnreachable, unreachable } from '../../../src/leasing/transport.ts';
import { messageOf } from '../../../src/protocol/lock-error.ts';
import {
  HTTP_CODES,
  isAcquire,
  isFailure,
  type KeyRequest,
  type Reply,
} from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import { type Endpoint, keyUrl } from './endpoint.ts';
import { watchSilence } from './silence.ts';

/** A new connection waits behind every other that this process opens at once. */
export const CONNECT_STALL_TIMEOUTS = 15;

export interface HttpCall {
  reply: Promise<ChannelReply>;
  /** Ends the call with this reply, and drops its connection. */
  abort(reply: ChannelReply): void;
}

/** Requests to the service over HTTP. */
export class Http {
  readonly #endpoint: Endpoint;
  readonly #checks: Map<'latest', { startedAtMs: number; reply: Promise<ChannelReply> }>;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    this.#checks = endpoint.host.shared.map();
  }

  send(key: string, request: KeyRequest, onWaiting?: () => void): HttpCall {
    const endpoint = this.#endpoint;
    const { op, ...fields } = request;
    const headers = { authorization: `Bearer ${endpoint.token}`, 'content-type': 'application/json' };
    const [url, init] =
      op === 'status'
        ? [keyUrl(endpoint, op, key), { headers }]
        : [`${endpoint.url}/v1/${op}`, { method: 'POST', headers, body: JSON.stringify({ key, ...fields }) }];

    const waits = isAcquire(request) && request.waitMs !== 0;
    const call = this.#start(url, init, (fail) =>
      waits
        ? this.#watchWait(key, fail, onWaiting)
        : watchSilence(endpoint, { key, stallTimeouts: CONNECT_STALL_TIMEOUTS }, fail),
    );
    void call.reply.then((reply) => isUnreachable(reply) || endpoint.heard.touch(key));
    return call;
  }

  checkHealth(): Promise<ChannelReply> {
    const endpoint = this.#endpoint;
    return this.#start(`${endpoint.url}/healthz`, {}, (fail) =>
      watchSilence(endpoint, { stallTimeouts: 1 }, fail),
    ).reply;
  }

  #start(url: string, init: RequestInit, watch: (fail: HttpCall['abort']) => Cancel): HttpCall {
    const controller = new AbortController();
    let finish!: HttpCall['abort'];
    const reply = new Promise<ChannelReply>((resolve) => {
      finish = (last) => {
        stopWatching();
        resolve(last);
      };
    });
    const abort = (last: ChannelReply) => {
      finish(last);
      controller.abort();
    };
    const stopWatching = watch(abort);
    // A redirect would carry the token, or the lock, to some other service.
    void this.#fetch(url, { ...init, redirect: 'manual', signal: controller.signal }).then(finish);
    return { reply, abort };
  }

  async #fetch(url: string, init: RequestInit): Promise<ChannelReply> {
    const endpoint = this.#endpoint;
    try {
      const response = await endpoint.fetch(url, init);
      const message = readMessage(await response.text());
      if (message && response.status === (isFailure(message) ? HTTP_CODES[message.status] : 200))
        return message as Reply;
      return unreachable(
        `${endpoint.url} answered HTTP ${response.status}, but not as Herdlock does. Check the url.`,
      );
    } catch (error) {
      const cause = (error as Error | undefined)?.cause;
      return unreachable(
        `Could not reach ${endpoint.url}: ${(cause && messageOf(cause)) || messageOf(error)}.`,
      );
    }
  }

  /** No reply is due during a wait, so the service is asked now and then whether it is still there. */
  #watchWait(key: string, fail: HttpCall['abort'], onWaiting?: () => void): Cancel {
    const { host, timeoutMs, heard } = this.#endpoint;
    const { clock } = host;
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
    const cancelWaiting = clock.after(timeoutMs / 4, () => onWaiting?.());
    return () => {
      stopped = true;
      cancelCheck();
      cancelWaiting();
    };
  }

  /** One health check in each timeout serves all the waiters. */
  #sharedCheck(): Promise<ChannelReply> {
    const { host, timeoutMs } = this.#endpoint;
    const nowMs = host.clock.nowMs();
    const latest = this.#checks.get('latest');
    if (latest && nowMs - latest.startedAtMs <= 0.9 * timeoutMs) return latest.reply;
    const check = { startedAtMs: nowMs, reply: this.checkHealth() };
    // A failure is not kept, because it must not end the wait of a caller that has reconnected since.
    void check.reply.then((reply) => {
      if (isUnreachable(reply)) check.startedAtMs = -Infinity;
    });
    this.#checks.set('latest', check);
    return check.reply;
  }
}
