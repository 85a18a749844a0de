import { backOffMs, type Cancel } from '../../../../src/leasing/runtime.ts';
import { type ChannelReply, CLOSED, isUnreachable } from '../../../../src/leasing/transport.ts';
import { MAX_HTTP_WAIT_MS, MAX_ROUTER_KEYS } from '../../../../src/protocol/limits.ts';
import { isMessage } from '../../../../src/protocol/replies.ts';
import { ANY_KEY, type Endpoint, heardFrom } from '../endpoint.ts';
import { watchSilence } from '../silence.ts';
import type { PooledHttp } from './pooled-http.ts';
import { Priority } from './request-slots.ts';

const MAX_BATCHES_IN_FLIGHT = 8;
/** How long a renewal waits for others to share its request with, if its lease can spare the time. */
const GATHER_MS = 100;
const SHORTEST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;

interface Renewal {
  key: string;
  id: string;
  dueAtMs: number;
  listeners: ((reply: ChannelReply) => void)[];
}

/**
 * Renews the leases that have no socket, sixteen to a request, earliest deadline first.
 *
 * While the service is failing, one request goes out after each pause. It is the probe for all the leases, and the
 * others follow as soon as it is answered.
 */
export class RenewalBatches {
  readonly #endpoint: Endpoint;
  readonly #http: PooledHttp;
  readonly #byId = new Map<string, Renewal>();
  #inFlight = 0;
  /** How many requests may be out. It starts again from one after a failure, since a service that has just restarted is slow. */
  #window = MAX_BATCHES_IN_FLIGHT;
  #failures = 0;
  #pausedUntilMs = 0;
  #roundTripMs = 0;
  #timer: { atMs: number; cancel: Cancel } | undefined;

  constructor(endpoint: Endpoint, http: PooledHttp) {
    this.#endpoint = endpoint;
    this.#http = http;
  }

  /** `dueAtMs` is when the lease runs out. */
  renew(key: string, id: string, dueAtMs: number): Promise<ChannelReply> {
    const renewal = this.#byId.get(id) ?? { key, id, dueAtMs, listeners: [] };
    this.#byId.set(id, renewal);
    this.#plan(dueAtMs, this.#byId.size < MAX_ROUTER_KEYS ? GATHER_MS : 0);
    return new Promise((resolve) => renewal.listeners.push(resolve));
  }

  /** Drops a renewal that has not been sent yet. */
  cancel(id: string): void {
    for (const listener of this.#byId.get(id)?.listeners ?? []) listener(CLOSED);
    this.#byId.delete(id);
    if (this.#byId.size === 0) this.#stopTimer();
  }

  /** Neither gathering nor a pause may take more than a small part of the time that a lease has left. */
  #plan(dueAtMs: number, gatherMs: number): void {
    const { clock } = this.#endpoint.host;
    const nowMs = clock.nowMs();
    const leftMs = dueAtMs - nowMs;
    const pauseMs = Math.min(this.#pausedUntilMs - nowMs, Math.max(SHORTEST_PAUSE_MS, leftMs / 4));
    const atMs = nowMs + Math.max(pauseMs, Math.min(gatherMs, leftMs / 16));
    if (atMs >= (this.#timer?.atMs ?? Infinity)) return;
    this.#stopTimer();
    this.#timer = { atMs, cancel: clock.after(atMs - nowMs, () => this.#sendDue()) };
  }

  #stopTimer(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #sendDue(): void {
    this.#stopTimer();
    const most = this.#failures > 0 ? MAX_BATCHES_IN_FLIGHT : this.#window;
    if (this.#inFlight >= most) return;
    const nowMs = this.#endpoint.host.clock.nowMs();
    // Under overload, always serving the lease that is about to run out would bring every reply too late.
    // So those that a round trip cannot save go last.
    const hopelessAtMs = nowMs + 2 * this.#roundTripMs;
    const isHopeless = ({ dueAtMs }: Renewal) => Number(dueAtMs < hopelessAtMs);
    const due = [...this.#byId.values()].sort(
      (a, b) => isHopeless(a) - isHopeless(b) || a.dueAtMs - b.dueAtMs,
    );
    while (due.length > 0 && this.#inFlight < most) {
      void this.#send(due.splice(0, MAX_ROUTER_KEYS));
      if (this.#failures === 0) continue;
      // This request may never be answered, so the next one does not wait for it.
      this.#pausedUntilMs = nowMs + LONGEST_PAUSE_MS;
      this.#planRest();
      return;
    }
  }

  #planRest(): void {
    let dueAtMs = Infinity;
    for (const each of this.#byId.values()) dueAtMs = Math.min(dueAtMs, each.dueAtMs);
    if (this.#byId.size > 0) this.#plan(dueAtMs, 0);
  }

  async #send(batch: Renewal[]): Promise<void> {
    const { host } = this.#endpoint;
    const sentAtMs = host.clock.nowMs();
    for (const { id } of batch) this.#byId.delete(id);
    this.#inFlight++;
    const replies = await this.#request(batch);
    this.#inFlight--;

    const nowMs = host.clock.nowMs();
    const hasFailed = replies.every((reply) => isUnreachable(reply) && reply.kind !== 'stalled');
    this.#failures = hasFailed ? this.#failures + 1 : 0;
    this.#pausedUntilMs = hasFailed ? nowMs + backOffMs(host, this.#failures, 25, LONGEST_PAUSE_MS) : 0;
    this.#window = hasFailed ? 1 : Math.min(MAX_BATCHES_IN_FLIGHT, this.#window + 1);
    if (!hasFailed) this.#roundTripMs = nowMs - sentAtMs;
    for (const [at, { listeners }] of batch.entries())
      for (const tell of listeners) tell(replies[at] as ChannelReply);
    this.#planRest();
  }

  async #request(batch: Renewal[]): Promise<ChannelReply[]> {
    const endpoint = this.#endpoint;
    const { timeoutMs } = endpoint;
    const http = this.#http;
    const options = { priority: Priority.lease, dueAtMs: Math.min(...batch.map(({ dueAtMs }) => dueAtMs)) };
    if (batch.length > 1) {
      // The service answers in time for the others, even if one key does not.
      const leftMs = options.dueAtMs - endpoint.host.clock.nowMs();
      const waitMs = Math.min(Math.max(0.75 * timeoutMs, leftMs / 2), MAX_HTTP_WAIT_MS);
      const body = { leases: batch.map(({ key, id }) => ({ key, id })), each: true, waitMs };
      const reply = await http.call(ANY_KEY, 'renew', body, {
        ...options,
        watch: (fail) => watchSilence(endpoint, { key: ANY_KEY, http, slowMs: waitMs + timeoutMs / 4 }, fail),
      }).reply;
      if (isUnreachable(reply)) return batch.map(() => reply);
      const { results } = reply as { results?: unknown };
      if (Array.isArray(results) && results.length === batch.length && results.every(isMessage)) {
        for (const [at, { key }] of batch.entries())
          if (!isUnreachable(results[at] as ChannelReply)) heardFrom(endpoint, key);
        return results as ChannelReply[];
      }
    }
    // An older service cannot answer for each lease, and a token that does not cover one key refuses them all.
    return Promise.all(batch.map(({ key, id }) => http.call(key, 'renew', { key, id }, options).reply));
  }
}
