import type { Cancel } from '../../src/leasing/runtime.ts';
import type { Platform } from './platform.ts';

/**
 * How one client's calls share promises, sockets and timers. A Worker's requests may share none of them, so
 * there the maps stay empty and the timers never start. The code that uses them need not know where it runs.
 */
export interface Sharing {
  map<K, V>(): Map<K, V>;
  /** Starts a timer that serves the whole client. It returns nothing where there can be no such timer. */
  after(ms: number, run: () => void): Cancel | undefined;
}

/** What a client hands to its backends and layers. */
export interface Host extends Platform {
  shared: Sharing;
}

class EmptyMap<K, V> extends Map<K, V> {
  override set(): this {
    return this;
  }
}

export function hostOn(platform: Platform): Host {
  const shared: Sharing = platform.sharesIo
    ? { map: () => new Map(), after: (ms, run) => platform.clock.after(ms, run) }
    : { map: () => new EmptyMap(), after: () => undefined };
  return { ...platform, shared };
}
