/** What a table counts, in Prometheus's text format. No key is a label, and no text of a caller's is printed. */
import type { Effects } from '../../core/moves.ts';
import { type Failure, isFailure } from '../../protocol/messages.ts';
import type { TableKey } from './table-key.ts';

const WAIT_BOUNDS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600];
const COMMIT_BOUNDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5];
/** These are printed from the start, since a rate misses the first event of a counter that was absent. */
const USUAL_OUTCOMES = ['locked', 'done', 'spent', 'released', 'timeout', 'queue_full', 'not_held'];

/** The end of a sample's name with its labels, and its value. */
type Sample = [suffix: string, value: number];

function family(name: string, type: string, help: string, samples: Sample[]): string {
  const lines = samples.map(([suffix, value]) => `herdlock_${name}${suffix} ${value}\n`);
  return `# HELP herdlock_${name} ${help}\n# TYPE herdlock_${name} ${type}\n${lines.join('')}`;
}

class Histogram {
  readonly #buckets: { bound: number; count: number }[];
  #sum = 0;

  constructor(bounds: number[]) {
    this.#buckets = [...bounds, Infinity].map((bound) => ({ bound, count: 0 }));
  }

  add(ms: number): void {
    // The wall clock may have been set back.
    const seconds = Math.max(0, ms) / 1000;
    this.#sum += seconds;
    for (const bucket of this.#buckets) if (seconds <= bucket.bound) bucket.count++;
  }

  get samples(): Sample[] {
    return [
      ...this.#buckets.map(
        ({ bound, count }): Sample => [`_bucket{le="${bound === Infinity ? '+Inf' : bound}"}`, count],
      ),
      ['_sum', this.#sum],
      ['_count', this.#buckets.at(-1)?.count ?? 0],
    ];
  }
}

export class Metrics {
  readonly #outcomes = new Map(USUAL_OUTCOMES.map((status) => [status, 0]));
  readonly #waits = new Histogram(WAIT_BOUNDS);
  readonly #holds = new Histogram(WAIT_BOUNDS);
  readonly #commits = new Histogram(COMMIT_BOUNDS);
  #expiries = 0;

  stepped({ sends, waiters, holders, losses }: Effects, nowMs: number): void {
    // Failures are counted as they are sent, since many never come from a step.
    for (const { ref, message } of sends)
      if (ref !== undefined && message.status !== 'queued' && !isFailure(message))
        this.answered(message.status);
    for (const { kind, item } of waiters) if (kind === 'drop') this.#waits.add(nowMs - item.sinceMs);
    for (const { kind, item } of holders)
      if (kind === 'drop') this.#holds.add(Math.min(nowMs, item.expiresAtMs) - item.grantedAtMs);
    for (const { reason } of losses) if (reason === 'expired') this.#expiries++;
  }

  answered(status: string): void {
    this.#outcomes.set(status, (this.#outcomes.get(status) ?? 0) + 1);
  }

  committed(ms: number): void {
    this.#commits.add(ms);
  }

  print(table: { keys: Iterable<TableKey>; failure: Failure | undefined }): string {
    let [keys, holders, waiters] = [0, 0, 0];
    for (const { rows, active } of table.keys) {
      keys++;
      holders += rows.length;
      waiters += active?.state?.waiting ?? 0;
    }
    const outcomes = [...this.#outcomes].map(([status, count]): Sample => [`{status="${status}"}`, count]);
    return [
      family('keys', 'gauge', 'Keys that are held, awaited or watched.', [['', keys]]),
      family('holders', 'gauge', 'Leases that take up a share.', [['', holders]]),
      family('waiters', 'gauge', 'Callers in a queue.', [['', waiters]]),
      family('storage_up', 'gauge', 'Is 0 while the data folder cannot be used.', [
        ['', table.failure ? 0 : 1],
      ]),
      family('outcomes_total', 'counter', 'Answers of keys to requests, by status.', outcomes),
      family('expiries_total', 'counter', 'Leases that ran out unreleased.', [['', this.#expiries]]),
      family('wait_seconds', 'histogram', 'Time in a queue, however it ended.', this.#waits.samples),
      family('hold_seconds', 'histogram', 'Time for which a lease took up its share.', this.#holds.samples),
      family('commit_seconds', 'histogram', 'Time to write a commit and sync it.', this.#commits.samples),
    ].join('');
  }
}
