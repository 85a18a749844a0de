/** This is `#parts` in Node, Bun and Deno. */
import { keeping } from '../../../src/leasing/keeping/keeping.ts';
import { databaseAt } from '../../backends/log/from-url.ts';
import { localBackend } from '../../backends/sqlite/default-file.ts';
import { eventLoop } from '../../platform/node/event-loop.ts';
import type { RuntimeParts } from '../client.ts';
import { sharedFlights } from '../shared-flights.ts';

export const parts: RuntimeParts = {
  sharedFlights,
  keeping: (clock) => keeping(clock, eventLoop),
  databaseAt,
  localBackend,
};
