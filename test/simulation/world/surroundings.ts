import type { Chance } from './chance.ts';
import type { Faults } from './faults.ts';
import type { Timeline } from './timeline.ts';

/** What every simulated part shares. */
export interface Surroundings {
  readonly timeline: Timeline;
  readonly chance: Chance;
  readonly faults: Faults;
}

/** What the wall clocks show when a run begins. */
export const EPOCH_MS = Date.UTC(2030, 0, 1);
