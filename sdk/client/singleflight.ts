import { DEFAULT_WAIT_MS } from '../../src/protocol/limits.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';
import { callback, type Field, optional, record } from '../../src/protocol/schema.ts';
import { requestFor } from './acquire.ts';
import type { ClientContext } from './context.ts';
import {
  type Call,
  type Lookup,
  lookUp,
  type Outcome,
  runUnshared,
  type SingleflightOptions,
} from './flight.ts';
import { acquireFields } from './options.ts';
import { shareField } from './shared-result.ts';

/** Serves a call by a flight that it may share with the client's other calls. */
export type JoinFlight = <T>(call: Call<T>) => Promise<Outcome<T>>;

export const singleflightOptions: Field<SingleflightOptions<never, unknown>> = record({
  ...acquireFields,
  cached: optional(callback<Lookup<never>>()),
  stale: optional(callback<Lookup<never>>()),
  share: shareField,
});

export async function singleflight<T>(
  client: ClientContext,
  join: JoinFlight | undefined,
  key: string,
  work: Call<T>['work'],
  given: SingleflightOptions<T, unknown>,
): Promise<T> {
  const DEFAULT_GRACE_MS = 2000;

  const options = { graceMs: DEFAULT_GRACE_MS, waitMs: DEFAULT_WAIT_MS, ...given };
  // Bad input is refused even when the cache would have answered.
  requestFor(client, key, 'any', options);
  options.signal?.throwIfAborted();
  const hit = await lookUp(options.cached);
  if (hit) return hit.result;

  const call = { key, work, options, deadlineMs: client.host.clock.nowMs() + options.waitMs };
  // A nested call flies alone, since the key's flight may be waiting for the very lease that it runs under.
  const outcome = await (join && !client.chain?.holderOf(key) ? join(call) : runUnshared(client, call));
  if ('result' in outcome) return outcome.result;

  const { refused } = outcome;
  const isCovered =
    hasCode(refused, 'timeout', 'queue_full', 'unavailable') && refused !== options.signal?.reason;
  const stale = isCovered ? await lookUp(options.stale) : undefined;
  if (stale) return stale.result;
  throw refused;
}
