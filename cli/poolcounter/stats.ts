import type { Acquire } from './commands.ts';

interface KeyUse {
  users: number;
  /** The last work that a client of this gateway finished on the key. */
  finished?: { atMs: number; tookMs: number };
}

/** What one gateway has seen, under the daemon's names and in its order, which monitoring tools parse. */
export class Stats {
  readonly #startedAtMs = performance.now();
  readonly #keys = new Map<string, KeyUse>();
  readonly #ms = { processing: 0, gained: 0, me: 0, any: 0, done: 0, timeout: 0 };
  readonly counters = {
    total_acquired: 0,
    total_releases: 0,
    hashtable_entries: 0,
    processing_workers: 0,
    waiting_workers: 0,
    connect_errors: 0,
    failed_sends: 0,
    full_queues: 0,
    lock_mismatch: 0,
    lock_while_waiting: 0,
    release_mismatch: 0,
    processed_count: 0,
  };

  /** Counts a holder, until the function that it gives is called. */
  hold(key: string): (ending: 'finished' | 'dropped') => void {
    const sinceMs = performance.now();
    const busy = this.#enter(key);
    this.counters.total_acquired++;
    this.counters.processing_workers++;
    return (ending) => {
      const atMs = performance.now();
      if (ending === 'finished') busy.finished = { atMs, tookMs: atMs - sinceMs };
      this.#ms.processing += atMs - sinceMs;
      this.counters.processing_workers--;
      this.counters.processed_count++;
      this.#leave(key, busy);
    };
  }

  /** Counts a waiter, until the function that it gives is called with its reply, if it got one. */
  wait({ key, mode }: Acquire): (reply: string | undefined) => void {
    const sinceMs = performance.now();
    const busy = this.#enter(key);
    this.counters.waiting_workers++;
    return (reply) => {
      const waitedMs = performance.now() - sinceMs;
      if (reply === 'LOCKED') this.#ms[mode] += waitedMs;
      if (reply === 'TIMEOUT') this.#ms.timeout += waitedMs;
      if (reply === 'DONE') {
        this.#ms.done += waitedMs;
        // Work that was finished elsewhere is known only by how long it was waited for.
        this.#ms.gained += busy.finished && busy.finished.atMs >= sinceMs ? busy.finished.tookMs : waitedMs;
      }
      this.counters.waiting_workers--;
      this.#leave(key, busy);
    };
  }

  /** The whole reply to `STATS name`. */
  report(name: string): string {
    const wanted = name.toLowerCase();
    const counters = Object.entries(this.counters).map(([counter, count]) => `${counter}: ${count}\n`);
    const { days, hours, minutes, seconds } = split(performance.now() - this.#startedAtMs);
    const uptime = `uptime: ${days} days, ${hours}h ${minutes}m ${Math.floor(seconds)}s\n`;
    if (wanted === 'uptime') return uptime;
    if (wanted === 'full') return [uptime, ...this.#durations(), ...counters, '\n'].join('');
    // The daemon ends this error with no newline.
    return counters[Object.keys(this.counters).indexOf(wanted)] ?? 'ERROR WRONG_STAT';
  }

  #durations(): string[] {
    const { processing, gained, me, any, done, timeout } = this.#ms;
    return Object.entries({
      'total processing time': processing,
      'average processing time': processing / (this.counters.processed_count || 1),
      'gained time': gained,
      'waiting time': me + any,
      'waiting time for me': me,
      'waiting time for anyone': any,
      'waiting time for good': done,
      'wasted timeout time': timeout,
    }).map(([name, ms]) => `${name}: ${formatDuration(ms)}\n`);
  }

  #enter(key: string): KeyUse {
    const busy = this.#keys.get(key) ?? { users: 0 };
    busy.users++;
    this.counters.hashtable_entries = this.#keys.set(key, busy).size;
    return busy;
  }

  #leave(key: string, busy: KeyUse): void {
    if (--busy.users === 0) this.#keys.delete(key);
    this.counters.hashtable_entries = this.#keys.size;
  }
}

function split(ms: number): Record<'days' | 'hours' | 'minutes' | 'seconds', number> {
  return {
    days: Math.floor(ms / 86_400_000),
    hours: Math.floor(ms / 3_600_000) % 24,
    minutes: Math.floor(ms / 60_000) % 60,
    seconds: (ms % 60_000) / 1000,
  };
}

export function formatDuration(ms: number): string {
  const { days, hours, minutes, seconds } = split(ms);
  const parts = [`${days} days`, `${hours}h`, `${minutes}m`, `${seconds.toFixed(6)}s`];
  return parts.slice([days, hours, minutes, 1].findIndex((amount) => amount > 0)).join(' ');
}
