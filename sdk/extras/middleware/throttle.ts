/** What `throttle` does in every framework: spend a request's cost, or say what to answer in its place. */
import { checkCost, key as keyField, rateFields } from '../../../src/protocol/fields.ts';
import { hasCode, type LockError } from '../../../src/protocol/lock-error.ts';
import { locksField } from '../../../src/protocol/locks-field.ts';
import { callback, field, optional, parse, record } from '../../../src/protocol/schema.ts';
import type { Locks } from '../../client/locks.ts';
import { waitFields } from '../../client/options.ts';
import type { Spend, ThrottleOptions } from '../../client/throttle.ts';
import { type HttpReply, isRefusal, REFUSAL } from './answers.ts';
import type { From } from './options.ts';

interface ThrottleSettings extends Omit<ThrottleOptions, 'signal'> {
  /** How long a request may wait for its turn, before it gets 429. Default 0. */
  waitMs?: number;
}

/** The options, or a function that returns them for each request. A key of `null` lets a request through. */
export type RouteThrottleOptions<Request> =
  | (ThrottleSettings & { key: From<Request, string | null> })
  | From<Request, ThrottleSettings & { key: string | null | From<Request, string | null> }>;

// The only signal is the request's own.
const { signal: _, ...settingFields } = { ...rateFields, ...waitFields };
const fixedOptions = record({ key: callback(), ...settingFields });
const requestOptions = record({ key: optional(field('a key', () => true)), ...settingFields });

/** Throws at once if fixed options are bad, so that the application fails when it starts. */
export function createThrottle<Request>(
  locks: Locks,
  given: RouteThrottleOptions<Request>,
): (request: Request, hungUp: AbortSignal) => Promise<{ spend?: Spend; refusal?: HttpReply }> {
  parse(locksField, locks, 'locks');
  if (typeof given !== 'function') checkCost(parse(fixedOptions, given, 'options'));

  return async (request, hungUp) => {
    const options = typeof given === 'function' ? await given(request) : given;
    const key = typeof options?.key === 'function' ? await options.key(request) : options?.key;
    if (key === null) return {};
    const { key: _, ...settings } = parse(requestOptions, options, 'The result of options()');
    try {
      const call = { waitMs: 0, ...settings, signal: hungUp };
      return { spend: await locks.throttle(parse(keyField, key, 'key'), call) };
    } catch (error) {
      if (hasCode(error, 'timeout', 'queue_full')) return { refusal: tooMany(error as LockError) };
      if (isRefusal(error, hungUp)) return { refusal: REFUSAL };
      throw error;
    }
  };
}

/** A key that is paused with no end has no time to give. */
function tooMany({ retryAfterMs }: LockError): HttpReply {
  const seconds = Number.isFinite(retryAfterMs) ? Math.ceil(Number(retryAfterMs) / 1000) : 1;
  return {
    status: 429,
    headers: { ...REFUSAL.headers, 'retry-after': String(Math.max(1, seconds)) },
    body: 'There have been too many requests. Try again later.\n',
  };
}
