/** This is `#keeping` in Node, Bun and Deno. */
import type { Locker } from '../../../src/leasing/locker.ts';
import type { Runtime } from '../../../src/leasing/runtime.ts';
import type { EventLoop } from './event-loop.ts';
import { withKeeping as withKeepingOn } from './keeping.ts';

/** One listener serves every client, since Node prints a warning when an event has more than ten. */
const lastActs = new Set<() => void>();

function runLastActs(): void {
  for (const run of lastActs) run();
}

const loop: EventLoop = {
  nextTurn: (run) => void setImmediate(run),
  beforeExit(run) {
    if (lastActs.size === 0) process.on('beforeExit', runLastActs);
    lastActs.add(run);
    return () => {
      if (lastActs.delete(run) && lastActs.size === 0) process.off('beforeExit', runLastActs);
    };
  },
};

export function withKeeping(inner: Locker, runtime: Runtime): Locker {
  return withKeepingOn(inner, runtime, loop);
}
