import { onAbort } from '../../../../src/leasing/runtime.ts';
import type { Endpoint } from '../endpoint.ts';

/** A connection is free only a moment after its reply, so `fetch` keeps more than were ever in flight at once. */
const CONNECTIONS_PER_REQUEST = 3;
const MAX_CONNECTIONS = 256;
/** How long a false alarm is remembered. */
const FALSE_ALARM_MS = 30_000;

/** The clients of one process share `fetch`, and so its connections to each URL. */
const byFetch = new WeakMap<object, Map<string, KeptAlive>>();

/**
 * The connections that `fetch` keeps alive. After a freeze or a NAT's timeout they may all be dead, and `fetch` has
 * no way to ask for a new one, or to say how many it has.
 */
export class KeptAlive {
  usedUpAtMs = -Infinity;
  #inFlight = 0;
  /** The most requests that were in flight at once. */
  #peak = 0;
  #answeredAtMs = -Infinity;
  /** An alarm counts as false unless one of its requests fails. */
  #falseAlarmAtMs = -Infinity;

  static of({ host, url }: Endpoint): KeptAlive {
    const byUrl = byFetch.get(host.fetch) ?? new Map<string, KeptAlive>();
    const keptAlive = byUrl.get(url) ?? new KeptAlive();
    byFetch.set(host.fetch, byUrl.set(url, keptAlive));
    return keptAlive;
  }

  /** Only a request that is answered leaves a connection behind. */
  async count<T>({ host }: Endpoint, request: Promise<T>): Promise<T> {
    const together = ++this.#inFlight;
    const answer = await request.finally(() => this.#inFlight--);
    this.#peak = Math.max(together, this.#peak);
    this.#answeredAtMs = host.clock.nowMs();
    return answer;
  }

  /** Sends a last request on each connection that there may be, so that the next request has to connect afresh. */
  useUp({ host, url, fetch, timeoutMs }: Endpoint, silentSinceMs: number): void {
    const nowMs = host.clock.nowMs();
    const quietMs = nowMs - Math.max(silentSinceMs, this.#answeredAtMs);
    // A false alarm means that the service is slow, and more requests would make it slower. So the next time, this
    // waits until a reply has been due, and nothing at all has been answered, for most of a timeout.
    if (nowMs - this.#falseAlarmAtMs < FALSE_ALARM_MS && quietMs < 0.6 * timeoutMs) return;
    const connections = Math.min(MAX_CONNECTIONS, CONNECTIONS_PER_REQUEST * this.#peak);
    if (connections === 0) return;
    this.#peak = 0;
    this.usedUpAtMs = nowMs;
    this.#falseAlarmAtMs = nowMs;
    const headers = { connection: 'close', ...(host.userAgent && { 'user-agent': host.userAgent }) };
    const controller = new AbortController();
    const cancel = host.clock.after(timeoutMs, () => controller.abort());
    const asking = Array.from({ length: connections }, async () => {
      const request = new AbortController();
      onAbort(controller.signal, () => request.abort());
      await (await fetch(`${url}/healthz`, { headers, redirect: 'manual', signal: request.signal })).text();
    });
    void Promise.allSettled(asking).then((outcomes) => {
      cancel();
      if (outcomes.some(({ status }) => status === 'rejected')) this.#falseAlarmAtMs = -Infinity;
    });
  }
}
