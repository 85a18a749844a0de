import { field, isRecord } from '../src/core/schema.ts';
import type { Grantor } from '../src/leasing/grantor.ts';
import type { Platform } from './platform/platform.ts';

declare const opaque: unique symbol;

/** Where locks are kept. `edge()`, `memory()` and `sqlite()` make one. Any number of clients may share it. */
export interface Backend {
  readonly [opaque]: true;
}

/** What a `Backend` really is. It is kept out of the public type so that it can change. */
export interface BackendParts {
  /** Equal for backends that are the same place. It identifies a member of a group. */
  name?: string;
  /** Does no I/O and starts no timer: a Worker may call it at module scope. */
  connect(platform: Platform): Grantor;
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
