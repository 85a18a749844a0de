import { onAbort } from '../../src/leasing/runtime.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';
import { locksField } from '../../src/protocol/locks-field.ts';
import { parse } from '../../src/protocol/schema.ts';
import type { Hooks } from '../client/client.ts';
import type { SingleflightOptions } from '../client/flight.ts';
import type { Lease, MultiLease } from '../client/lease.ts';
import type { ForAnyResult, Locks } from '../client/locks.ts';
import type { AcquireOptions } from '../client/options.ts';
import type { LockEvent } from '../layers/events.ts';
import { instruments } from './metrics.ts';
import { type Hold, Wait } from './phases.ts';

type AnyLease = Lease | MultiLease;
type Work = (lease: AnyLease) => unknown;
type Options = SingleflightOptions<unknown> | undefined;

/** Makes the client report spans and metrics to OpenTelemetry's global providers, and returns the same client. */
export function instrument(locks: Locks): Locks {
  parse(locksField, locks, 'locks');
  const listeners = (locks as Locks & Hooks)['~listeners'];
  if (listeners.includes(countEvent)) return locks;
  listeners.push(countEvent);

  const { acquire, tryAcquire, acquireAll, acquireForAny, resume, withLock, singleflight } = locks;
  return Object.assign(locks, {
    acquire: traceTaking(acquire),
    tryAcquire: traceTaking(tryAcquire),
    acquireAll: traceTaking(acquireAll),
    acquireForAny: traceTaking(acquireForAny),
    // A ticket is a secret, so it must not stand where the key does.
    resume: (ticket: string, options?: AcquireOptions) =>
      traceTaking(() => resume(ticket, options))(undefined, options),
    withLock: traceWithLock(withLock),
    singleflight: traceSingleflight(singleflight),
  });
}

function countEvent({ type }: LockEvent): void {
  if (type === 'lost') instruments().losses.add(1);
  if (type === 'fallback' || type === 'failsafe') instruments().fallbacks.add(1, { 'herdlock.to': type });
}

/** For the calls that hand a lease over to their caller. */
function traceTaking<K>(
  call: (keys: K, options?: AcquireOptions) => Promise<AnyLease | ForAnyResult | null>,
) {
  return async (keys: K, options?: AcquireOptions) => {
    const wait = new Wait(keys);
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

function traceWithLock(withLock: Locks['withLock']) {
  return async (keys: string, work: Work, options?: AcquireOptions) => {
    const wait = new Wait(keys);
    let hold: Hold | undefined;
    let hasReturned = false;
    const traced = wrap(work, async (lease) => {
      hold = wait.granted(lease);
      const result = await hold.run(() => work(lease));
      hasReturned = true;
      return result;
    });
    try {
      return await wait.watch(withLock(keys, traced, options), options?.signal);
    } catch (error) {
      // Some losses come to light only at the release.
      if (hasReturned && hasCode(error, 'lease_lost')) hold?.lost(error);
      throw error;
    } finally {
      hold?.end();
    }
  };
}

function traceSingleflight(singleflight: Locks['singleflight']) {
  return async (key: string, work: Work, options?: Options) => {
    const wait = new Wait(key);
    // The work may outlive this call, for the sake of the others who have joined it.
    const traced = wrap(work, (lease) => {
      const hold = wait.granted(lease);
      return hold.run(() => work(lease)).finally(() => hold.end());
    });
    let outcome = 'done';
    const noting = (name: 'cached' | 'stale') =>
      wrap(options?.[name], async () => {
        const found = await options?.[name]?.();
        if (found !== null && found !== undefined) outcome = name;
        return found;
      });
    const noted = options?.cached || options?.stale;
    const given = noted ? { ...options, cached: noting('cached'), stale: noting('stale') } : options;
    const result = await wait.watch(singleflight(key, traced, given), options?.signal);
    wait.end(outcome);
    return result;
  };
}

/** Leaves what is not a function as it is, so that the client refuses it in its own words. */
function wrap<F>(original: F, replacement: F): F {
  return typeof original === 'function' ? replacement : original;
}
