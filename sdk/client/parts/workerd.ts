/** This is `#parts` in a Worker, whose requests can share neither a flight nor a lease. */
import type { RuntimeParts } from '../client.ts';

export const parts: RuntimeParts = {};
