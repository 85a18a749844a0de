import { setImmediate } from 'node:timers';
import type { Clock } from '../../../src/leasing/clock.ts';
import { hasEnded, readProc, type Thread, thisThread } from './threads.ts';
import { type WakeUpFiles, wakeUpFilesBeside } from './wake-up-files.ts';

/** All that the backend needs of the machine, besides the database. A test can supply its own. */
export interface Host {
  self: Thread;
  /** Monotonic, and the same in every process until the next boot. */
  uptimeMs(): number;
  hasEnded(thread: Thread): boolean;
  wakeUpFiles(databasePath: string): WakeUpFiles;
  /** Runs `work` once the calls of this tick have been made. */
  soon(work: () => void): void;
  /** Runs `work` in the event loop's next turn, and so after the callers that have just been answered. */
  nextTurn(work: () => void): void;
}

/** A loop of calls that never wait must still let timers run, or other leases would miss their renewals. */
const RUNS_PER_TURN = 64;

export function systemHost(clock: Clock): Host {
  const self = thisThread();
  const originMs = originOf(clock) - namespaceOffsetMs();
  let runs = 0;
  return {
    self,
    uptimeMs: () => originMs + clock.nowMs(),
    hasEnded: (thread) => hasEnded(thread, self),
    wakeUpFiles: wakeUpFilesBeside,
    nextTurn,
    soon(work) {
      if (++runs % RUNS_PER_TURN === 0) nextTurn(work);
      else void Promise.resolve().then(work);
    },
  };
}

// Taken now, so that fake timers installed later do not hold a call back.
const nextTurn = setImmediate;

/** Where this thread's clock starts on the system's. Each reading errs low by any pause within it. */
function originOf(clock: Clock): number {
  const read = () => Number(process.hrtime.bigint()) / 1e6 - clock.nowMs();
  return Math.max(read(), read(), read());
}

/** A container may have its monotonic clock shifted against the host's. */
function namespaceOffsetMs(): number {
  const [, seconds = 0, nanoseconds = 0] =
    /^monotonic\s+(-?\d+)\s+(\d+)/m.exec(readProc('self/timens_offsets') ?? '') ?? [];
  return Number(seconds) * 1000 + Number(nanoseconds) / 1e6;
}
