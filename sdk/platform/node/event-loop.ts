import type { EventLoop } from '../../../src/leasing/keeping/event-loop.ts';

/** One listener serves every client, since Node prints a warning when an event has more than ten. */
const lastActs = new Set<() => void>();

function runLastActs(): void {
  for (const run of lastActs) run();
}

export const eventLoop: EventLoop = {
  nextTurn: (run) => void setImmediate(run),
  beforeExit(run) {
    if (lastActs.size === 0) process.on('beforeExit', runLastActs);
    lastActs.add(run);
    return () => {
      if (lastActs.delete(run) && lastActs.size === 0) process.off('beforeExit', runLastActs);
    };
  },
};
