import { fence as fenceField, text } from '../src/core/fields.ts';
import { MAX_KEY_BYTES } from '../src/core/limits.ts';
import { aboutKey, hasCode, LockError } from '../src/core/lock-error.ts';
import { optional, parse, record } from '../src/core/schema.ts';
import { isDone } from '../src/leasing/grantor.ts';
import { Activity } from './activity.ts';
import { type Backend, backendField, partsOf } from './backend.ts';
import { edge, urlField } from './backends/edge/edge.ts';
import { FallbackChain } from './backends/fallback.ts';
import type { Emit } from './events.ts';
import { asyncDispose, type Hold } from './hold.ts';
import type { Lease, MultiLease } from './lease.ts';
import type { Locks, LocksOptions } from './locks.ts';
import {
  type AcquireOptions,
  acquireOptions,
  callback,
  defaultOptions,
  failsafeField,
  readOptions,
  resumeOptions,
  tell,
} from './options.ts';
import type { Platform } from './platform/platform.ts';
import { Flights, singleflightOptions } from './singleflight.ts';
import { Taker } from './taker.ts';
import { readTicket } from './ticket.ts';

const locksOptions = record({
  backend: optional(backendField),
  fallback: optional(backendField),
  failsafe: optional(failsafeField),
  prefix: optional(text(0, MAX_KEY_BYTES - 1)),
  defaults: optional(defaultOptions),
  onEvent: optional(callback<Emit>()),
});

const workField = callback();

function defaultBackend(platform: Platform): Backend {
  const url = platform.env('HERDLOCK_URL')?.trim();
  const token = platform.env('HERDLOCK_TOKEN')?.trim();
  if (url && !token)
    throw new LockError('invalid', 'HERDLOCK_URL is set, but HERDLOCK_TOKEN is not. Set it too.');
  const backend =
    url && token ? edge({ url: parse(urlField, url, 'HERDLOCK_URL'), token }) : platform.localBackend?.();
  if (backend) return backend;
  // A lock must not stop being distributed by accident.
  throw new LockError(
    'invalid',
    'There is no backend. Pass one to createLocks(), or set HERDLOCK_URL and HERDLOCK_TOKEN.',
  );
}

/** `createLocks`, on a platform that is passed in. */
export function createLocksOn(platform: Platform, given?: LocksOptions): Locks {
  const { backend, fallback, failsafe, prefix = '', defaults, onEvent } = readOptions(locksOptions, given);
  const [main, spare] = [partsOf(backend ?? defaultBackend(platform)), fallback && partsOf(fallback)];
  if (spare && (spare.name ?? spare) === (main.name ?? main)) {
    throw new LockError('invalid', 'fallback must differ from backend, or each call would wait for itself.');
  }
  const base: AcquireOptions = { owner: platform.defaultOwner, failsafe, ...defaults };
  const emit: Emit = (event) => tell(onEvent, event);
  const chain = new FallbackChain(main.connect(platform), spare?.connect(platform), platform, (event) =>
    emit(event.key === undefined ? event : { ...event, key: event.key.slice(prefix.length) }),
  );
  const activity = new Activity(platform);
  const taker = new Taker({ platform, chain, activity, prefix, emit });
  const flights = new Flights(taker, activity, platform);
  let closing: Promise<void> | undefined;

  const read = (options: unknown, more?: AcquireOptions) => ({
    ...base,
    ...more,
    ...readOptions(acquireOptions, options),
  });
  const takeForMe = (key: string, options: AcquireOptions) => taker.one(key, 'me', options) as Promise<Hold>;

  function onKey<T>(key: string, run: (wireKey: string) => Promise<T>): Promise<T> {
    return activity.call(() =>
      run(taker.wireKey(key)).catch((error) => {
        throw aboutKey(key, error);
      }),
    );
  }

  async function withLock(
    keys: unknown,
    work: (lease: never) => unknown,
    options: unknown,
  ): Promise<unknown> {
    parse(workField, work, 'work');
    const isMulti = Array.isArray(keys);
    const hold = await (isMulti ? taker.all(keys, read(options)) : takeForMe(keys as string, read(options)));
    activity.markWorking(hold);
    let result: unknown;
    try {
      result = await work((isMulti ? hold.asMultiLease() : hold.asLease()) as never);
    } finally {
      await hold.end({});
    }
    if (await hold.end({})) return result;
    throw hold.loss;
  }

  function close(): Promise<void> {
    closing ??= activity.close().then(() => chain.close());
    platform.stayFor(closing);
    return closing;
  }

  return {
    get health() {
      return chain.backend.health;
    },

    acquire: (key, options) => activity.call(async () => (await takeForMe(key, read(options))).asLease()),

    tryAcquire: (key, options) =>
      activity.call(async () => {
        const settled = read(options, { waitMs: 0 });
        try {
          return (await takeForMe(key, settled)).asLease();
        } catch (error) {
          if (hasCode(error, 'timeout', 'queue_full') && error !== settled.signal?.reason) return null;
          throw error;
        }
      }),

    acquireForAny: (key, options) =>
      activity.call(async () => {
        const taken = await taker.one(key, 'any', read(options));
        return isDone(taken)
          ? { status: 'done', value: taken.value }
          : { status: 'locked', lease: taken.asLease() };
      }),

    acquireAll: (keys, options) =>
      activity.call(async () => (await taker.all(keys, read(options))).asMultiLease()),

    withLock: (keys: unknown, work: (lease: never) => unknown, options?: AcquireOptions) =>
      activity.call(() => withLock(keys, work, options)),

    singleflight: (key, work, options) =>
      activity.call(() => {
        parse(workField, work, 'work');
        return flights.run(key, work, { ...base, ...readOptions(singleflightOptions, options) });
      }),

    resume: <L extends Lease | MultiLease>(ticket: string, options: unknown) =>
      activity.call(async () => {
        const tickets = readTicket(ticket);
        const hold = await taker.resume([tickets].flat(), {
          ...base,
          ...readOptions(resumeOptions, options),
        });
        return (Array.isArray(tickets) ? hold.asMultiLease() : hold.asLease()) as L;
      }),

    inspect: (key) =>
      onKey(key, async (wireKey) => ({ key, ...(await chain.backend.grantor.inspect(wireKey)) })),

    forceRelease: (key, fence) =>
      onKey(key, async (wireKey) => {
        // Absent means every holder. A lease's `null` fence passed by mistake must not mean that.
        return chain.forceRelease(wireKey, fence === undefined ? fence : parse(fenceField, fence, 'fence'));
      }),

    close,
    [asyncDispose]: close,
  };
}
