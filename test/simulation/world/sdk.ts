import { edge } from '../../../sdk/backends/edge/edge.ts';
import { memory } from '../../../sdk/backends/memory/memory.ts';
import { createLocksOn } from '../../../sdk/client/client.ts';
import type { LocksOptions } from '../../../sdk/client/locks.ts';
import { sharedFlights } from '../../../sdk/client/shared-flights.ts';
import { failover } from '../../../sdk/layers/failover.ts';
import { withKeeping } from '../../../sdk/layers/keeping/keeping.ts';
import { quorum } from '../../../sdk/layers/quorum.ts';
import type { Platform } from '../../../sdk/platform/platform.ts';

/** The client code that a world runs. A test may put an earlier release's in its place. */
export const SDK = {
  createLocksOn: (platform: Platform, options: LocksOptions) =>
    createLocksOn(platform, options, platform.sharesIo ? { sharedFlights, withKeeping } : {}),
  hasKeepMs: true,
  edge,
  failover,
  memory,
  quorum,
};

export type Sdk = typeof SDK;
