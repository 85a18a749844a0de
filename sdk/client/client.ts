import type { Clock } from '../../src/leasing/clock.ts';
import type { KeeperFor } from '../../src/leasing/key-client.ts';
import { isDone } from '../../src/leasing/locker.ts';
import { withPrefix } from '../../src/leasing/prefix.ts';
import { isGate } from '../../src/leasing/several/gates.ts';
import { amount, flag, milliseconds } from '../../src/protocol/fields.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import { callback, optional, parse, readOptions, record } from '../../src/protocol/schema.ts';
import { type Backend, backendField, partsOf } from '../backends/backend.ts';
import type { Emit } from '../layers/events.ts';
import { withFailsafe } from '../layers/failsafe.ts';
import { withFallback } from '../layers/fallback.ts';
import { withHealth } from '../layers/health.ts';
import { withMinScope } from '../layers/min-scope.ts';
import type { Platform } from '../platform/platform.ts';
import { acquireKey, acquireKeys, resumeKeys, tryAcquireKey } from './acquire.ts';
import { chainOn } from './chain.ts';
import type { ClientContext } from './context.ts';
import { defaultPrefix, prefixField } from './default-prefix.ts';
import { asyncDispose, type Lease, type MultiLease } from './lease.ts';
import { Lifetime } from './lifetime.ts';
import type { CloseOptions, Locks, LocksOptions } from './locks.ts';
import { once, onceOptions } from './once.ts';
import {
  type AcquireOptions,
  acquireOptions,
  adminOptions,
  defaultOptions,
  failsafeField,
  IS_TRY,
  limitOptions,
  resumeOptions,
  tell,
} from './options.ts';
import { reportUnshared, unpackValue } from './shared-result.ts';
import { type JoinFlight, singleflight, singleflightOptions } from './singleflight.ts';
import { throttle, throttleOptions } from './throttle.ts';
import { readTicket } from './ticket.ts';
import { watchKey } from './watch.ts';
import { checkWork } from './work.ts';

const locksOptions = record({
  backend: optional(backendField),
  fallback: optional(backendField),
  failsafe: optional(failsafeField),
  prefix: optional(prefixField),
  defaults: optional(defaultOptions),
  reentrant: optional(flag),
  onEvent: optional(callback<Emit>()),
});

/** The parts that a bundler picks by runtime, so that no runtime carries code that it cannot use. */
export interface RuntimeParts {
  sharedFlights?(client: ClientContext): JoinFlight;
  keeping?(clock: Clock): KeeperFor;
  /** Returns the backend for a database's URL, and nothing for any other. `name` is how the user gave the URL. */
  databaseAt?(url: string, name: string): Backend | undefined;
  /** Returns the backend for development, or throws and says why it is not to be used. */
  localBackend?(): Backend;
}

/** What a client has for `herdlock/otel` and `herdlock/web-locks`. It is no part of the public API. */
export interface Hooks {
  '~listeners': (Emit | undefined)[];
  '~prefix': string;
}

/** `createLocks`, on a platform that is passed in. */
export function createLocksOn(
  host: Platform,
  given?: LocksOptions,
  { sharedFlights, keeping }: RuntimeParts = {},
  defaultBackend?: () => Backend | undefined,
): Locks {
  const {
    backend = defaultBackend?.(),
    fallback,
    failsafe,
    prefix = defaultPrefix(host),
    defaults,
    reentrant,
    onEvent,
  } = readOptions(locksOptions, given);
  if (!backend) {
    // A lock must not stop being distributed by accident.
    throw new LockError(
      'invalid',
      'There is no backend. Pass one to createLocks(), or set HERDLOCK_URL and HERDLOCK_TOKEN.',
    );
  }
  const [backendParts, fallbackParts] = [partsOf(backend), fallback && partsOf(fallback)];
  if (fallbackParts?.places.some((place) => backendParts.places.includes(place))) {
    throw new LockError('invalid', 'fallback must differ from backend, or each call waits for itself.');
  }
  const listeners = [onEvent];
  const emit: Emit = (event) => {
    for (const listener of listeners) tell(listener, event);
  };
  const emitUnprefixed: Emit = (event) => {
    if (!isGate(event.key)) emit({ ...event, key: event.key?.slice(prefix.length) });
  };

  // The layers, from the backend outwards. A call goes through them in the opposite order.
  const healthLayer = withHealth(backendParts.connect(host, emit, keeping?.(host.clock)), host, emit);
  const fallbackLayer = withFallback(
    withMinScope(healthLayer),
    fallbackParts?.connect(host, emit),
    host,
    emitUnprefixed,
  );
  const prefixed = withPrefix(withFailsafe(fallbackLayer, host, emitUnprefixed), prefix);
  const chain = reentrant ? chainOn(prefixed, host) : undefined;
  const locker = chain?.locker ?? prefixed;

  const lifetime = new Lifetime(host, chain && (() => chain.holderOf() !== undefined));
  const client: ClientContext = { locker, prefix, host, lifetime, emit, chain };
  const joinFlight = sharedFlights?.(client);
  const base: AcquireOptions = { owner: host.defaultOwner, failsafe, ...defaults };
  let closing: Promise<void> | undefined;

  const read = (options: unknown, usual = base): AcquireOptions =>
    options === undefined ? usual : { ...usual, ...readOptions(acquireOptions, options) };
  const withoutWait = { ...base, waitMs: 0 };

  // Programs hand this to `process.on` and its like, which pass arguments of their own. So nothing else is refused.
  async function close(options?: CloseOptions): Promise<void> {
    const drained = lifetime.close(parse(milliseconds(0, Infinity), options?.drainMs ?? 0, 'drainMs'));
    closing ??= drained.then(() => locker.close());
    host.keepAlive(closing);
    return closing;
  }

  const locks: Locks & Hooks = {
    '~listeners': listeners,
    '~prefix': prefix,

    get health() {
      return healthLayer.health();
    },

    acquire(key, options) {
      return lifetime.call(async () => (await acquireKey(client, key, 'me', read(options))).asLease());
    },

    tryAcquire(key, options) {
      return lifetime.call(
        async () => (await tryAcquireKey(client, key, read(options, withoutWait)))?.asLease() ?? null,
      );
    },

    acquireForAny(key, options) {
      return lifetime.call(async () => {
        const outcome = await acquireKey(client, key, 'any', read(options));
        return isDone(outcome)
          ? { status: 'done', value: unpackValue(outcome.value, reportUnshared(emit, key)) as never }
          : { status: 'locked', lease: outcome.asLease() };
      });
    },

    acquireAll(keys, options) {
      return lifetime.call(async () => (await acquireKeys(client, keys, read(options))).asMultiLease());
    },

    withLock(keys: unknown, work: (lease: never) => unknown, options?: AcquireOptions & { [IS_TRY]?: true }) {
      return lifetime.call(async () => {
        checkWork(work);
        const isMulti = Array.isArray(keys);
        const given = read(options, options?.[IS_TRY] ? { ...base, maxQueue: undefined } : base);
        const handle = await (isMulti
          ? acquireKeys(client, keys, given)
          : acquireKey(client, keys as string, 'me', given));
        let result: unknown;
        let wasHeld: boolean;
        try {
          result = await handle.run(work, (isMulti ? handle.asMultiLease() : handle.asLease()) as never);
        } finally {
          wasHeld = await handle.release({});
        }
        if (wasHeld) return result;
        throw handle.loss;
      });
    },

    singleflight(key, work, options) {
      return lifetime.call(() => {
        checkWork(work);
        return singleflight(client, joinFlight, key, work, {
          ...base,
          ...readOptions(singleflightOptions, options),
        });
      });
    },

    once(key, work, options) {
      return lifetime.call(() => {
        checkWork(work);
        return once(client, key, work, { ...base, ...readOptions(onceOptions, options) }) as Promise<never>;
      });
    },

    throttle(key, options) {
      return lifetime.call(() =>
        throttle(client, key, { ...base, ...parse(throttleOptions, options, 'options') }),
      );
    },

    resume: <L extends Lease | MultiLease>(ticket: string, options: unknown) =>
      lifetime.call(async () => {
        const tickets = readTicket(ticket);
        const handle = await resumeKeys(client, [tickets].flat(), {
          ...base,
          ...readOptions(resumeOptions, options),
        });
        return (Array.isArray(tickets) ? handle.asMultiLease() : handle.asLease()) as L;
      }),

    inspect(key) {
      return lifetime.call(async () => ({ key, ...(await locker.inspect(key)) }));
    },

    watch(key, options) {
      return watchKey(client, key, options);
    },

    forceRelease(key, fence, options) {
      return lifetime.call(() => locker.forceRelease(key, fence, readOptions(adminOptions, options).reason));
    },

    forget(key, options) {
      return lifetime.call(
        async () =>
          (await locker.administer(key, { op: 'forget', ...readOptions(adminOptions, options) })) > 0,
      );
    },

    setLimit(key, given, options) {
      return lifetime.call(async () => {
        const limit = given === null ? null : parse(amount, given, 'limit');
        await locker.administer(key, { op: 'set-limit', limit, ...readOptions(limitOptions, options) });
      });
    },

    close,
    [asyncDispose]: close,
  };
  return locks;
}
