/** Tells whether the thread behind a session has ended. In any doubt, it has not. */
import { readFileSync, readlinkSync } from 'node:fs';
import { hostname } from 'node:os';

/** Stored as JSON. */
export interface Thread {
  boot: string | null;
  /** Where `pid` means something: Linux's namespaces, or else the host. `null` if that is unknown. */
  space: string | null;
  pid: number;
  /** Linux only. A worker thread can end while its process lives. */
  tid?: number;
  /** Linux only. It tells a thread from a later one with the same number. */
  started?: string;
}

function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export function readProc(path: string): string | undefined {
  return attempt(() => readFileSync(`/proc/${path}`, 'utf8'));
}

function statOf(pid: number, tid: number): { state?: string; started?: string } {
  const stat = readProc(`${pid}/task/${tid}/stat`);
  // The command's name comes first, and may hold spaces and brackets.
  const fields = stat?.slice(stat.lastIndexOf(')') + 2).split(' ');
  return { state: fields?.[0], started: fields?.[19] };
}

export function thisThread(): Thread {
  const { pid } = process;
  if (process.platform !== 'linux') return { boot: null, space: `${process.platform} ${hostname()}`, pid };
  const boot = readProc('sys/kernel/random/boot_id')?.trim() ?? null;
  const link = (path: string) => attempt(() => readlinkSync(`/proc/${path}`));
  const [procPid, , tid] = link('thread-self')?.split('/').map(Number) ?? [];
  const pids = link('self/ns/pid');
  // A /proc of another namespace would describe other processes under the same numbers.
  if (procPid !== pid || !tid || !pids) return { boot, space: null, pid };
  // Start times are shifted by the reader's time namespace.
  return {
    boot,
    space: `${pids} ${link('self/ns/time') ?? ''}`,
    pid,
    tid,
    started: statOf(pid, tid).started,
  };
}

export function isOtherBoot(one: string | null, other: string | null): boolean {
  return one !== null && other !== null && one !== other;
}

export function hasEnded(thread: Thread, self: Thread): boolean {
  if (isOtherBoot(thread.boot, self.boot)) return true;
  if (self.space === null || thread.space !== self.space) return false;
  if (thread.tid && thread.started) {
    const { state, started } = statOf(thread.pid, thread.tid);
    if (started) return started !== thread.started || state === 'Z' || state === 'X';
  }
  // /proc may hide other users' processes, or be unreadable for want of descriptors. Signal 0 sends nothing.
  if (isUnknownToKernel(thread.pid)) return true;
  return thread.tid !== undefined && isUnknownToKernel(thread.tid);
}

function isUnknownToKernel(id: number): boolean {
  try {
    process.kill(id, 0);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}
