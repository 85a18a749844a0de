import { onAbort } from '../../../../src/leasing/runtime.ts';
import type { Endpoint } from '../endpoint.ts';

/** A connection is free only a moment after its reply, so `fetch` keeps more than were ever in flight at once. */
const CONNECTIONS_PER_REQUEST = 3;
const MAX_CONNECTIONS = 256;
/** How long a false alarm is remembered. */
const FALSE_ALARM_MS = 30_000;

/** The most requests that were in flight to each URL. The clients of one process share `fetch` and its connections. */
const peaksByFetch = new WeakMap<object, Map<string, number>>();

/**
 * The connections that `fetch` keeps alive. After a freeze or a NAT's timeout they may all be dead, and `fetch` has
 * no way to ask for a new one, or to say how many it has.
 */
export class KeptAlive {
  usedUpAtMs = -Infinity;
  readonly #endpoint: Endpoint;
  readonly #peaks: Map<string, number>;
  #inFlight = 0;
  #answeredAtMs = -Infinity;
  #falseAlarmAtMs = -Infinity;

  constructor(endpoint: Endpoint) {
    const { fetch } = endpoint.host;
    this.#endpoint = endpoint;
    this.#peaks = peaksByFetch.get(fetch) ?? new Map();
    peaksByFetch.set(fetch, this.#peaks);
  }

  /** Only a request that is answered leaves a connection behind. */
  async count<T>(request: Promise<T>): Promise<T> {
    const { url, host } = this.#endpoint;
    const together = ++this.#inFlight;
    const answer = await request.finally(() => this.#inFlight--);
    this.#peaks.set(url, Math.max(together, this.#peaks.get(url) ?? 0));
    this.#answeredAtMs = host.clock.nowMs();
    return answer;
  }

  /** Sends a last request on each connection that there may be, so that the next request has to connect afresh. */
  useUp(): void {
    const { host, url, fetch, timeoutMs } = this.#endpoint;
    const nowMs = host.clock.nowMs();
    // A false alarm means that the service is slow, and more requests would make it slower. So the next time, this
    // waits until nothing at all has been answered for most of a timeout.
    if (nowMs - this.#falseAlarmAtMs < FALSE_ALARM_MS && nowMs - this.#answeredAtMs < 0.6 * timeoutMs) return;
    const headers = { connection: 'close', ...(host.userAgent && { 'user-agent': host.userAgent }) };
    const connections = Math.min(MAX_CONNECTIONS, CONNECTIONS_PER_REQUEST * (this.#peaks.get(url) ?? 0));
    if (connections === 0) return;
    this.#peaks.delete(url);
    this.usedUpAtMs = nowMs;
    const controller = new AbortController();
    const cancel = host.clock.after(timeoutMs, () => controller.abort());
    const asking = Array.from({ length: connections }, async () => {
      const request = new AbortController();
      onAbort(controller.signal, () => request.abort());
      await (await fetch(`${url}/healthz`, { headers, redirect: 'manual', signal: request.signal })).text();
    });
    void Promise.allSettled(asking).then((outcomes) => {
      cancel();
      if (outcomes.every(({ status }) => status === 'fulfilled')) this.#falseAlarmAtMs = nowMs;
    });
  }
}
