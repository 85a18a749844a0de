import type { Locker } from '../../src/leasing/locker.ts';
import { field, isRecord } from '../../src/protocol/schema.ts';
import type { Host } from '../platform/host.ts';

/** Where locks are kept. `edge()`, `memory()` and `sqlite()` make one. Any number of clients may share it. */
export interface Backend {
  /** Only the type has this. A unique symbol would differ between the types for `import` and for `require`. */
  readonly '~herdlock': 'backend';
}

/** What a `Backend` really is. It is kept out of the public type so that it can change. */
export interface BackendParts {
  /** Equal for backends that are the same place. It identifies a member of a group. */
  name?: string;
  /** It must do no I/O and start no timer, because a Worker may call it at module scope. */
  connect(host: Host): Locker;
}

export function defineBackend(parts: BackendParts): Backend {
  return parts as unknown as Backend;
}

export function partsOf(backend: Backend): BackendParts {
  return backend as unknown as BackendParts;
}

export const backendField = field<Backend>(
  'a backend, as made by edge(), memory() or sqlite()',
  (input) => isRecord(input) && typeof input.connect === 'function',
);
