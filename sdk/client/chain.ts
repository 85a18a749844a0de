/**
 * Nested locks. A chain is a call's `work` and all that it goes on to call, which `AsyncLocalStorage` follows
 * across every `await`. A request for a key that its own chain holds never reaches the backend: it borrows the
 * chain's grant.
 *
 * The outer call decides how the lease is renewed and whether it ends in `done`. Its loss reaches the nested calls.
 * While they share it, it cannot be detached.
 */
import { covers, type Grant, type Locker, layer } from '../../src/leasing/locker.ts';
import { aboutKey, LockError } from '../../src/protocol/lock-error.ts';
import type { Terms } from '../../src/protocol/messages.ts';
import type { AsyncStorage, Platform } from '../platform/platform.ts';

/** What a chain needs of a lease. */
interface Lender {
  readonly isReleased: boolean;
  grantOn(key: string): Grant | undefined;
  lend(grant: Grant): Grant;
}

export interface Chain {
  /** The client's outermost layer. */
  locker: Locker;
  /** Runs `work` with `lease` added to what the current chain holds. */
  run<T>(lease: Lender, work: () => T): T;
  /** The current chain's outermost lease on the key, or on any key. */
  holderOf(key?: string): Lender | undefined;
}

/** All clients share one storage, because before Node 24 each one slows every promise in the process for good. */
let storage: AsyncStorage<{ chain: Chain; lease: Lender }[]> | undefined;

/** How much weight others may hold beside a holder with these terms. */
function roomLeft({ limit = 1, weight = 1, shared }: Terms): number {
  return shared ? Infinity : limit - weight;
}

function isWithin(asked: Terms, held: Terms): boolean {
  const isAlone = roomLeft(held) === 0;
  return (
    (isAlone || (roomLeft(held) <= roomLeft(asked) && (asked.weight ?? 1) <= (held.weight ?? 1))) &&
    (asked.minHoldMs ?? 0) <= (held.minHoldMs ?? 0)
  );
}

export function chainOn(inner: Locker, { asyncStorage }: Platform): Chain {
  const Storage = asyncStorage?.();
  if (!Storage)
    throw new LockError('invalid', 'reentrant needs AsyncLocalStorage. In a Worker, set nodejs_compat.');
  storage ??= new Storage();
  const current = storage;
  const termsOf = new WeakMap<object, Terms>();
  // A continuation may outlive its lease, and must then wait like any other caller.
  const links = () => current.getStore()?.filter(({ lease }) => !lease.isReleased) ?? [];

  const chain: Chain = {
    run(lease, work) {
      return current.run([...links(), { chain, lease }], work);
    },

    holderOf(key) {
      return links().find((link) => link.chain === chain && (key === undefined || link.lease.grantOn(key)))
        ?.lease;
    },

    locker: layer(inner, {
      async acquire(request, wait) {
        const { key, mode, terms, minScope } = request;
        const holder = mode === 'rate' ? undefined : chain.holderOf(key);
        const held = holder?.grantOn(key);
        if (
          held &&
          !(mode !== 'once' && covers(held.scope, minScope) && isWithin(terms, termsOf.get(held) as Terms))
        ) {
          throw aboutKey(
            key,
            new LockError('invalid', 'A nested call asks for more than is held. Ask in the outer call.'),
          );
        }
        const outcome = holder && held ? holder.lend(held) : await inner.acquire(request, wait);
        termsOf.set(outcome, terms);
        return outcome;
      },
    }),
  };
  return chain;
}
