import type { Platform } from './platform.ts';

/** What a client hands to its backends and layers. */
export type Host = Platform;
