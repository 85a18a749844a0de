import type { KeyState } from '../../src/core/key-state.ts';
import type { KeeperFor } from '../../src/leasing/key-client.ts';
import type { Locker } from '../../src/leasing/locker.ts';
import type { LockError } from '../../src/protocol/lock-error.ts';
import { field, isRecord } from '../../src/protocol/schema.ts';
import type { Platform } from '../platform/platform.ts';

/** Where locks are kept. `edge()`, `memory()` and `sqlite()` make one. Any number of clients may share it. */
export interface Backend {
  /** A unique symbol would differ between the types for `import` and for `require`. */
  readonly '~herdlock': 'backend';
}

/** What a `Backend` really is. It is kept out of the public type so that it can change. */
export interface BackendParts {
  /** What identifies it as a member of a group. */
  name?: string;
  /** Where it keeps locks. Two backends that have a place in common contend. The default is its name, or itself. */
  places?: unknown[];
  /**
   * It must do no I/O and start no timer, because a Worker may call it at module scope.
   * `emit` is told if the backend works without something that it should have.
   * `keeperFor` is for a backend whose keys can recall a lease, as `keepMs` needs.
   */
  connect(
    host: Platform,
    emit?: (event: { type: 'degraded'; error: LockError }) => void,
    keeperFor?: KeeperFor,
  ): Locker;
  /** Reads the keys in use, in no order, and changes none. Absent where they cannot be read one by one. */
  list?(host: Platform): AsyncIterable<ListedKey>;
}

export interface ListedKey {
  /** Absent if only clients of an earlier release have used the key, since they store nothing but its hash. */
  key: string | undefined;
  /** As of `nowMs`, which is on the backend's clock. */
  state: KeyState;
  nowMs: number;
}

/**
 * A backend may come from another copy of the package than the client does. Change this name with any change to
 * `Locker`, `Grant` or `Platform` that such a pair would not survive.
 */
const PARTS = '~parts3';

export function defineBackend(parts: BackendParts): Backend {
  return { '~herdlock': 'backend', [PARTS]: { places: [parts.name ?? parts], ...parts } } as Backend;
}

export function partsOf(backend: Backend): BackendParts & { places: unknown[] } {
  return Reflect.get(backend, PARTS);
}

export const backendField = field<Backend>(
  'a backend, as made by edge(), memory() or sqlite() of this version of Herdlock',
  (input) => isRecord(input) && PARTS in input,
);
