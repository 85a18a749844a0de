import { type Cancel, newId } from '../../../src/leasing/runtime.ts';
import {
  type ChannelReply,
  isUnreachable,
  type Unreachable,
  unreachable,
} from '../../../src/leasing/transport.ts';
import { messageOf } from '../../../src/protocol/lock-error.ts';
import { HTTP_CODES, isFailure, type KeyRequest, type Reply } from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import { ANY_KEY, type Endpoint, heardFrom, keyUrl } from './endpoint.ts';
import { explain, retryAfterMs } from './foreign-reply.ts';
import { watchSilence } from './silence.ts';

/** How a check is watched: for one timeout, and with no checks of its own. */
export const ONCE = { key: ANY_KEY, stallTimeouts: 1 };

export interface HttpCall {
  reply: Promise<ChannelReply>;
  /** Ends the call with this reply, and drops its connection. */
  abort(reply: ChannelReply): void;
}

export interface HttpOptions {
  /** Watches the request once it is sent. The default expects a prompt reply. */
  watch?(fail: HttpCall['abort']): Cancel;
  /** The request is sent in spite of a `Retry-After` that ends later than this. */
  dueAtMs?: number;
}

/** Requests to the service over HTTP. */
export class Http {
  readonly #endpoint: Endpoint;
  /** How many pauses in a row have been asked for with `Retry-After`. */
  pauses = 0;
  #pausedBy: Unreachable | undefined;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
  }

  /** The failure that asked for a pause with `Retry-After`, if the pause is still on and ends before `dueAtMs`. */
  pausedBy(dueAtMs = Infinity): ChannelReply | undefined {
    const untilMs = this.#pausedBy?.retryAtMs ?? -Infinity;
    return this.#endpoint.host.clock.nowMs() < untilMs && untilMs < dueAtMs ? this.#pausedBy : undefined;
  }

  send(key: string, request: KeyRequest, onWaiting?: () => void, dueAtMs = 0): HttpCall {
    const { op, ...fields } = request as KeyRequest & { waitMs?: number; forMs?: number; unused?: boolean };
    // A pause must not cost a holder its lease, nor keep a key that it has released.
    const isForHolder = (op === 'renew' || op === 'release') && !fields.forMs && !fields.unused;
    const body = op === 'status' ? undefined : { key, ...fields };
    return this.call(
      key,
      op,
      body,
      fields.waitMs ? { watch: (fail) => this.#watchWait(fail, onWaiting) } : isForHolder ? { dueAtMs } : {},
    );
  }

  /** Sends `body` to `/v1/route`. With no route it asks for `/healthz`. */
  call(
    key: string,
    route: string | undefined,
    body: object | undefined,
    { watch, dueAtMs }: HttpOptions,
  ): HttpCall {
    const controller = new AbortController();
    const call = {} as HttpCall;
    call.reply = new Promise((resolve) => {
      call.abort = (reply) => {
        controller.abort();
        stopWatching();
        resolve(reply);
      };
      const stopWatching =
        watch?.(call.abort) ?? watchSilence(this.#endpoint, { key, http: this }, call.abort);
      void this.#fetch(key, route, body, controller.signal, dueAtMs).then((reply) => {
        stopWatching();
        resolve(reply);
      });
    });
    return call;
  }

  /** Asks the key whether it is there, once. */
  check(key: string): Promise<ChannelReply> {
    return this.probe(key, { watch: (fail) => watchSilence(this.#endpoint, ONCE, fail) });
  }

  /**
   * Asks the key whether it is there. By default a late reply is checked on other connections, as for any request.
   * The renewal of a lease that does not exist reaches the key, but changes nothing and costs no write.
   */
  probe(key: string, options: HttpOptions = {}): Promise<ChannelReply> {
    if (key === ANY_KEY) return this.call(key, undefined, undefined, options).reply;
    return this.call(key, 'renew', { key, id: newId(this.#endpoint.host) }, options).reply;
  }

  /** Returns the response with its whole body. */
  protected async exchange(url: string, init: RequestInit): Promise<[Response, string]> {
    const response = await this.#endpoint.fetch(url, init);
    return [response, await response.text()];
  }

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
    try {
      // A redirect would carry the token, or the lock, to some other service.
      const init = { headers, redirect: 'manual', signal } as const;
      const [response, text] = await this.exchange(
        to,
        body ? { ...init, method: 'POST', body: JSON.stringify(body) } : init,
      );
      const message = readMessage(text);
      const isOurs = message && response.status === (isFailure(message) ? HTTP_CODES[message.status] : 200);
      const reply = isOurs ? (message as Reply) : unreachable(explain(url, response.status, text));
      if (isUnreachable(reply)) {
        const pauseMs = retryAfterMs(response.headers?.get('retry-after'), host.clock.wallMs());
        if (pauseMs > 0) {
          if (!this.pausedBy()) this.pauses++;
          reply.retryAtMs = host.clock.nowMs() + pauseMs;
          this.#pausedBy = reply;
        }
      } else {
        this.pauses = 0;
        heardFrom(endpoint, key);
      }
      return reply;
    } catch (error) {
      const cause = (error as Error | undefined)?.cause;
      return unreachable(`Could not reach ${url}: ${(cause && messageOf(cause)) || messageOf(error)}.`);
    }
  }

  /** No reply is due during a wait. So whenever the service has been quiet for a timeout, it is probed. */
  #watchWait(fail: HttpCall['abort'], onWaiting?: () => void): Cancel {
    const {
      host: { clock },
      timeoutMs,
      heard,
    } = this.#endpoint;
    let stopped = false;
    const probeAfter = (ms: number): Cancel =>
      clock.after(ms, async () => {
        const isQuiet = clock.nowMs() >= heard.lastAtMs(ANY_KEY) + timeoutMs;
        const reply = isQuiet && (await this.probe(ANY_KEY));
        if (stopped) return;
        if (reply && isUnreachable(reply)) fail(reply);
        else cancelProbe = probeAfter(heard.lastAtMs(ANY_KEY) + timeoutMs - clock.nowMs());
      });
    let cancelProbe = probeAfter(timeoutMs);
    // HTTP never says "queued". A request that has not failed by now has found its place.
    const cancelWaiting = clock.after(timeoutMs / 4, () => onWaiting?.());
    return () => {
      stopped = true;
      cancelProbe();
      cancelWaiting();
    };
  }
}
