/** Lets messages that are sent together share one HTTP request. */
import { Abort, onAbort, type Signal } from '../../../src/leasing/signal.ts';
import { MAX_HTTP_WAIT_MS, MAX_ROUTER_KEYS } from '../../../src/protocol/limits.ts';
import type { Reply } from '../../../src/protocol/messages.ts';
import { isMessage } from '../../../src/protocol/replies.ts';
import { callRoute, checkHealth, type Endpoint } from './http-api.ts';

/** One caller's part in a request. */
interface Part {
  signal: Signal;
  resolve(reply: Reply | Promise<Reply>): void;
}

interface Renewal {
  key: string;
  id: string;
  /** When the lease runs out. */
  retryUntilMs: number;
  signal: Signal;
}

/** Returns a function that renews a lease. They go sixteen to a request. */
export function batchedRenewals(endpoint: Endpoint): (renewal: Renewal) => Promise<Reply> {
  return gather(MAX_ROUTER_KEYS, (batch: (Renewal & Part)[]) => sendBatch(endpoint, batch));
}

/** A wait's own connection can carry nothing else, so a health check stands in for the pings of all waits. */
export function sharedPings(endpoint: Endpoint): (ping: { signal: Signal }) => Promise<Reply> {
  return gather(Infinity, (batch) => {
    const reply = checkHealth(endpoint, afterAll(batch));
    for (const { resolve } of batch) resolve(reply);
  });
}

function gather<T extends { signal: Signal }>(
  most: number,
  send: (batch: (T & Part)[]) => unknown,
): (item: T) => Promise<Reply> {
  const gathered: (T & Part)[] = [];
  function sendAll(): void {
    while (gathered.length > 0) send(gathered.splice(0, most));
  }
  return (item) =>
    new Promise((resolve) => {
      if (gathered.push({ ...item, resolve }) === 1) queueMicrotask(sendAll);
    });
}

/** Returns a signal that aborts once nobody wants the reply. */
function afterAll(batch: Part[]): Signal {
  const unwanted = new Abort();
  let wanted = batch.length;
  for (const { signal } of batch) onAbort(signal, () => --wanted === 0 && unwanted.abort());
  return unwanted;
}

async function sendBatch(endpoint: Endpoint, batch: (Renewal & Part)[]): Promise<void> {
  const reply = batch.length > 1 ? await renewEach(endpoint, batch) : undefined;
  const { results } = (reply ?? {}) as { results?: unknown[] };
  for (const [at, { key, id, signal, resolve }] of batch.entries()) {
    const result = results?.[at] ?? reply;
    // A token that does not cover one key refuses them all.
    const isAnswer = isMessage(result) && result.status !== 'forbidden' && result.status !== 'ok';
    resolve(isAnswer ? (result as Reply) : callRoute(endpoint, 'renew', { key, id }, signal));
  }
}

function renewEach(endpoint: Endpoint, batch: (Renewal & Part)[]): Promise<Reply> {
  // The service answers in time for the others, even if one key does not.
  const leftMs = Math.min(...batch.map(({ retryUntilMs }) => retryUntilMs)) - endpoint.host.clock.nowMs();
  const waitMs = Math.min(Math.max(1, 0.75 * leftMs), MAX_HTTP_WAIT_MS);
  const leases = batch.map(({ key, id }) => ({ key, id }));
  return callRoute(endpoint, 'renew', { leases, each: true, waitMs }, afterAll(batch));
}
