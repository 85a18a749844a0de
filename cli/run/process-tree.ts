import { spawnSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { listProcesses } from './process-table.ts';

/** A command and all that it started. */
export interface ProcessTree {
  root: number;
  /** A variable that only this tree has in its environment. It gives away those whose parent has ended. */
  marker: string;
}

// The kernel tells only a parent that a process has ended, so the others have to be looked for.
const LOOK_EVERY_MS = 25;

/** False if the process has gone, or is not this user's to signal. */
export function sendSignal(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, signal);
  } catch {
    return false;
  }
}

/** `known` are the members found before, which may have been orphaned since. */
function findMembers({ root, marker }: ProcessTree, known: number[]): number[] {
  const rows = listProcesses();
  const seeds = rows.filter(
    (row) => known.includes(row.pid) || row.group === root || row.hasVariable(marker),
  );
  const members = new Set(seeds.map((row) => row.pid));
  // A Set's iterator also visits what is added on the way.
  for (const member of members) {
    for (const row of rows) if (row.parent === member) members.add(row.pid);
  }
  return [...members];
}

/** Suspends every member, also those that start meanwhile, and gives their ids. */
export function freezeTree(tree: ProcessTree, known: number[]): number[] {
  const seen = new Set<number>();
  for (let found = true; found; ) {
    found = false;
    for (const pid of findMembers(tree, [tree.root, ...known, ...seen])) {
      if (!seen.has(pid) && sendSignal(pid, 'SIGSTOP')) found = true;
      seen.add(pid);
    }
  }
  return [...seen];
}

/** Sends SIGTERM, and SIGKILL to what is left after `killAfterMs`. Ends when nothing it may signal runs. */
export async function stopTree(tree: ProcessTree, killAfterMs: number): Promise<void> {
  if (process.platform === 'win32') {
    spawnSync('taskkill', ['/pid', `${tree.root}`, '/t', '/f']);
    return;
  }
  const killAtMs = performance.now() + killAfterMs;
  let members = findMembers(tree, [tree.root]);
  // Only once: what a process starts from now on may be its clean-up.
  for (const pid of members) {
    sendSignal(pid, 'SIGTERM');
    sendSignal(pid, 'SIGCONT');
  }
  while (members.filter((pid) => sendSignal(pid, performance.now() < killAtMs ? 0 : 'SIGKILL')).length > 0) {
    await sleep(LOOK_EVERY_MS);
    members = findMembers(tree, members);
  }
}
