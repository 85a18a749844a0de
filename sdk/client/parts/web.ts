/** This is `#parts` in browsers, and in edge runtimes that have only the web's interfaces. */
import { keeping } from '../../../src/leasing/keeping/keeping.ts';
import type { RuntimeParts } from '../client.ts';
import { sharedFlights } from '../shared-flights.ts';

export const parts: RuntimeParts = { sharedFlights, keeping };
