import { onAbort } from '../../../src/leasing/signal.ts';
import { hasCode } from '../../../src/protocol/lock-error.ts';
import { locksField } from '../../../src/protocol/locks-field.ts';
import { field, optional, parse, readOptions, record } from '../../../src/protocol/schema.ts';
import type { Hooks } from '../../client/client.ts';
import type { SingleflightOptions } from '../../client/flight.ts';
import type { Lease, MultiLease } from '../../client/lease.ts';
import type { ForAnyResult, Locks } from '../../client/locks.ts';
import type { Attempt, OnceOptions } from '../../client/once.ts';
import type { AcquireOptions } from '../../client/options.ts';
import { IS_TRY } from '../../client/options.ts';
import type { ThrottleOptions } from '../../client/throttle.ts';
import type { LockEvent } from '../../layers/events.ts';
import type { InstrumentOptions } from './attributes.ts';
import { instruments } from './metrics.ts';
import { type HoldPhase, WaitPhase } from './phases.ts';

type AnyLease = Lease | MultiLease;
type Work = (lease: AnyLease) => unknown;
type Options = SingleflightOptions<unknown> | undefined;

const instrumentOptions = record({
  key: optional(
    field<InstrumentOptions['key']>(
      'false or a function',
      (input) => input === false || typeof input === 'function',
    ),
  ),
});

const settingsOf = new WeakMap<Locks, InstrumentOptions>();

/** Makes the client report spans and metrics to OpenTelemetry's global providers, and returns the same client. */
export function instrument(locks: Locks, given?: InstrumentOptions): Locks {
  parse(locksField, locks, 'locks');
  const settings = readOptions(instrumentOptions, given);
  const earlier = settingsOf.get(locks);
  if (earlier) {
    // Keys stay hidden whichever of two calls asks for it.
    Object.assign(earlier, settings);
    return locks;
  }
  settingsOf.set(locks, settings);
  (locks as Locks & Hooks)['~listeners'].push(countEvent);

  const { acquire, tryAcquire, acquireAll, acquireForAny, resume, withLock, singleflight, once, throttle } =
    locks;
  return Object.assign(locks, {
    acquire: traceTaking(acquire, settings),
    tryAcquire: traceTaking(tryAcquire, settings),
    acquireAll: traceTaking(acquireAll, settings),
    acquireForAny: traceTaking(acquireForAny, settings),
    // A ticket is a secret, so it must not stand where the key does.
    resume: (ticket: string, options?: AcquireOptions) =>
      traceTaking(() => resume(ticket, options), settings)(undefined, options),
    withLock: traceWithLock(withLock, settings),
    singleflight: traceSingleflight(singleflight, settings),
    once: traceOnce(once, settings),
    throttle: traceThrottle(throttle, settings),
  });
}

function countEvent({ type }: LockEvent): void {
  if (type === 'lost') instruments().losses.add(1);
  if (type === 'fallback' || type === 'failsafe') instruments().fallbacks.add(1, { 'herdlock.to': type });
}

/** For the calls that hand a lease over to their caller. */
function traceTaking<K>(
  call: (keys: K, options?: AcquireOptions) => Promise<AnyLease | ForAnyResult | null>,
  settings: InstrumentOptions,
) {
  return async (keys: K, options?: AcquireOptions) => {
    const wait = new WaitPhase(keys, settings);
    const result = await wait.watch(call(keys, options), options?.signal);
    const lease = result && ('status' in result ? result.status === 'locked' && result.lease : result);
    if (!lease) wait.end(result ? 'done' : 'busy');
    else {
      const hold = wait.granted(lease);
      // A holder need not release a lease that was lost, or whose client was closed.
      onAbort(lease.signal, () => hold.end());
    }
    return result;
  };
}

function traceWithLock(withLock: Locks['withLock'], settings: InstrumentOptions) {
  return async (keys: string, work: Work, options?: AcquireOptions & { [IS_TRY]?: true }) => {
    const wait = new WaitPhase(keys, settings);
    const call = withLock(keys, traceWork(work, wait), options);
    if (options?.[IS_TRY]) call.catch((error) => hasCode(error, 'timeout') && wait.end('busy'));
    return wait.watch(call, options?.signal);
  };
}

function traceWork(work: Work, wait: WaitPhase): Work {
  return wrap(work, (lease) => wait.granted(lease).run(() => work(lease)));
}

function traceSingleflight(singleflight: Locks['singleflight'], settings: InstrumentOptions) {
  return async (key: string, work: Work, options?: Options) => {
    const wait = new WaitPhase(key, settings);
    let outcome = 'done';
    const noting = (name: 'cached' | 'stale') =>
      wrap(options?.[name], async () => {
        const found = await options?.[name]?.();
        if (found !== null && found !== undefined) outcome = name;
        return found;
      });
    const noted = options?.cached || options?.stale;
    const given = noted ? { ...options, cached: noting('cached'), stale: noting('stale') } : options;
    const result = await wait.watch(singleflight(key, traceWork(work, wait), given), options?.signal);
    wait.end(outcome);
    return result;
  };
}

function traceOnce(once: Locks['once'], settings: InstrumentOptions) {
  return async (key: string, work: (attempt: Attempt) => unknown, options?: OnceOptions) => {
    const wait = new WaitPhase(key, settings);
    let hold: HoldPhase | undefined;
    const traced = wrap(work, (attempt) => {
      hold = wait.granted(attempt);
      return hold.run(() => work(attempt));
    });
    try {
      const result = await wait.watch(once(key, traced, options), options?.signal);
      wait.end('done');
      return result;
    } catch (error) {
      hold?.fail(error);
      throw error;
    } finally {
      hold?.end();
    }
  };
}

function traceThrottle(throttle: Locks['throttle'], settings: InstrumentOptions) {
  return async (key: string, options: ThrottleOptions) => {
    const wait = new WaitPhase(key, settings);
    const spend = await wait.watch(throttle(key, options), options?.signal);
    wait.end('spent');
    return spend;
  };
}

/** Leaves what is not a function as it is, so that the client refuses it in its own words. */
function wrap<F>(original: F, replacement: F): F {
  return typeof original === 'function' ? replacement : original;
}
