import { setTimeout as sleep } from 'node:timers/promises';
import type { LeaseWatch } from './lease-watch.ts';
import { freezeTree, type ProcessTree, sendSignal } from './process-tree.ts';

/** A pager or an editor handles Ctrl-Z itself, and needs a moment to put the terminal in order. */
const TIDY_MS = 100;

/**
 * On SIGTSTP, suspends the whole tree and then this process, which renews nothing meanwhile. A shell's `fg` wakes
 * the command without asking, so `killAt` must see to it that no suspended command outlives the lease.
 * Returns a function to call once the tree is gone.
 */
export function suspendTogether(
  tree: ProcessTree,
  watch: LeaseWatch,
  killAt: (monotonicMs: number) => void,
): () => void {
  let isOver = false;
  let isSuspending = false;
  let frozen: number[] = [];

  async function suspend(): Promise<void> {
    if (isSuspending) return;
    isSuspending = true;
    await sleep(TIDY_MS);
    if (isOver || watch.ending.aborted) return;
    frozen = freezeTree(tree, frozen);
    killAt(monotonicMs() + watch.leftMs());
    // This returns once the process is continued. Unlike SIGSTOP, it does nothing where no shell could do that.
    process.off('SIGTSTP', suspend).kill(process.pid, 'SIGTSTP');
    process.on('SIGTSTP', suspend);
    killAt(Infinity);
    isSuspending = false;
    await watch.confirm();
    if (isSuspending || watch.ending.aborted) return;
    for (const pid of frozen.splice(0)) sendSignal(pid, 'SIGCONT');
  }

  process.on('SIGTSTP', suspend);
  return () => {
    isOver = true;
  };
}

/** The same in every process of the host. */
export function monotonicMs(): number {
  return Number(process.hrtime.bigint() / 1_000_000n);
}
