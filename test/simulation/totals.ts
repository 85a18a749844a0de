import type { Run } from './run-seed.ts';
import type { Tally } from './world/timeline.ts';

/** The sum of many runs. */
export class Totals {
  seeds = 0;
  readonly tally: Tally = new Map();

  add({ tally }: Run): void {
    this.seeds++;
    for (const [name, count] of tally) this.tally.set(name, (this.tally.get(name) ?? 0) + count);
  }

  toString(): string {
    const rows = [...this.tally].sort(([a], [b]) => (a < b ? -1 : 1));
    const sum = (prefix: string) =>
      rows.reduce((total, [name, count]) => total + (name.startsWith(prefix) ? count : 0), 0);
    const sums = `${sum('key: granted')} grants, ${sum('call:')} calls, ${sum('fault:')} faults injected`;
    const lines = rows.map(([name, count]) => `${String(count).padStart(10)}  ${name}`);
    return [...lines, '', `${this.seeds} seeds, ${sums}`].join('\n');
  }
}

/** What a failed run has to say: its last steps, what went wrong, and how to see it again. */
export function describeFailure({ seed, trace, failure }: Run, lastLines = Infinity): string {
  const what = failure?.name === 'Violation' ? failure.message : failure?.stack;
  const replay = `Replay it with: npm run simulate -- --seed ${seed}`;
  return [...trace.slice(-lastLines), '', `Seed ${seed} failed. ${what}`, replay].join('\n');
}
