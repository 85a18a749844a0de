import { edge } from '../../../sdk/backends/edge/edge.ts';
import { memory } from '../../../sdk/backends/memory/memory.ts';
import { createLocksOn } from '../../../sdk/client/client.ts';
import type { LocksOptions } from '../../../sdk/client/locks.ts';
import { parts } from '../../../sdk/client/parts/web.ts';
import { failover } from '../../../sdk/layers/failover.ts';
import { quorum } from '../../../sdk/layers/quorum.ts';
import type { Platform } from '../../../sdk/platform/platform.ts';

/** The client code that a world runs. */
export const SDK = {
  createLocksOn: (platform: Platform, options: LocksOptions) =>
    createLocksOn(platform, options, platform.sharesIo ? parts : {}),
  edge,
  failover,
  memory,
  quorum,
};
