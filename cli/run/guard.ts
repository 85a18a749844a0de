// A program of its own, beside each command. If `herdlock run` is killed outright, nobody renews the
// lease, and the command would carry on under a lock that is about to be someone else's. The guard sees
// its standard input close and ends the command first. After an ordinary end, `run` kills the guard.
import { createInterface } from 'node:readline';
import { stopTree } from './process-tree.ts';
import { monotonicMs } from './suspend.ts';

const LONGEST_TIMER_MS = 2 ** 31 - 1;

// The marker is sent before the command starts, and has to do alone if its id never follows.
let marker: string | undefined;
let root: string | undefined;
let timer: NodeJS.Timeout | undefined;

async function kill(): Promise<void> {
  if (marker) await stopTree({ marker, root: Number(root) }, 0);
}

for await (const line of createInterface(process.stdin)) {
  if (!marker) marker = line;
  else if (!root) root = line;
  else {
    // Each later line says when the lease of a suspended `run` ends, or is "Infinity" once it runs again.
    clearTimeout(timer);
    const leftMs = Math.max(0, Number(line) - monotonicMs());
    if (leftMs <= LONGEST_TIMER_MS) timer = setTimeout(kill, leftMs).unref();
  }
}
await kill();
