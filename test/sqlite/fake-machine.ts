import { DatabaseSync } from 'node:sqlite';
import { onTestFinished, vi } from 'vitest';
import { sqliteBackend } from '../../sdk/backends/sqlite/backend.ts';
import type { Host } from '../../sdk/backends/sqlite/host.ts';
import { fileSource } from '../../sdk/backends/sqlite/source.ts';
import { createLocksOn } from '../../sdk/client/client.ts';
import { platform } from '../../sdk/platform/node.ts';
import type { Clock } from '../../src/leasing/clock.ts';

export const pass = (ms: number) => vi.advanceTimersByTimeAsync(ms);

/** Pretend processes on fake timers, each with a connection of its own to one real file. */
export function fakeMachine(path: string, { canWatch = true } = {}) {
  vi.useFakeTimers();
  const handles: DatabaseSync[] = [];
  onTestFinished(() => {
    vi.useRealTimers();
    for (const handle of handles) if (handle.isOpen) handle.close();
  });
  const watches = new Map<string, () => void>();
  const dead = new Set<number>();
  const counts = { writes: 0, rowsRead: 0, notifications: 0, syncs: 0 };
  let boots = 0;
  let bootedAtMs = -3_600_000;
  let lastPid = 0;

  class CountingDatabase extends DatabaseSync {
    prepare(sql: string) {
      if (!handles.includes(this)) handles.push(this);
      const statement = super.prepare(sql);
      const isSynced = () => super.prepare('PRAGMA synchronous').get().synchronous >= 2;
      return {
        run(...values) {
          if (sql === 'BEGIN IMMEDIATE') counts.writes++;
          if (sql === 'BEGIN IMMEDIATE' && isSynced()) counts.syncs++;
          return statement.run(...values);
        },
        all(...values) {
          const rows = statement.all(...values);
          counts.rowsRead += rows.length;
          return rows;
        },
      };
    }
  }

  function start({ namesBoots = true } = {}) {
    const pid = ++lastPid;
    let heldBack: (() => void)[] | undefined;
    const whenRunning = (run: () => void) => () => (heldBack ? heldBack.push(run) : run());
    const clock: Clock = {
      ...platform.clock,
      after: (ms, run) => platform.clock.after(ms, whenRunning(run)),
    };
    const host: Host = {
      self: { boot: namesBoots ? `boot ${boots}` : null, space: 'fake', pid },
      uptimeMs: () => performance.now() - bootedAtMs,
      hasEnded: (thread) => dead.has(thread.pid),
      soon: (work) => void Promise.resolve().then(whenRunning(work)),
      nextTurn: (work) => void clock.after(0, work),
      wakeUpFiles: () => ({
        listen: (name, onNotified) =>
          canWatch ? watches.set(name, onNotified) && (() => watches.delete(name)) : undefined,
        notify(name) {
          counts.notifications++;
          watches.get(name)?.();
        },
        remove: (name) => watches.delete(name),
      }),
    };
    const backend = sqliteBackend(fileSource(path, CountingDatabase), 'host', () => host);
    const connect = () => createLocksOn({ ...platform, clock, keepAlive() {} }, { backend });
    const stop = () => {
      heldBack ??= [];
    };
    return {
      locks: connect(),
      connect,
      stop,
      resume() {
        const runs = heldBack;
        heldBack = undefined;
        for (const run of runs) run();
      },
      kill() {
        stop();
        dead.add(pid);
      },
    };
  }

  /** The caller kills the processes first. */
  function reboot() {
    boots++;
    bootedAtMs = performance.now();
  }

  return { start, reboot, counts, watches };
}

/** A call whose `outcome` can be read without waiting: absent while it is pending. */
export function watched<T>(call: Promise<T>) {
  const seen: { outcome?: T } = {};
  const keep = (outcome) => Object.assign(seen, { outcome });
  call.then(keep, keep);
  return seen;
}
