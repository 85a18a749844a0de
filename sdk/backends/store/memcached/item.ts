/**
 * A log as one Memcached item. Memcached can append but cannot stamp, so a line is stored as its author's time,
 * a space and the entry, and gets its position when it is read. A snapshot, if there is one, comes first.
 */
import { damaged, readRows } from '../log/format.ts';
import { Replica } from '../log/replica.ts';

/** Everyone reads the whole item each time, so it is folded as soon as its lines are a good part of it. */
const MIN_FOLD_BYTES = 8192;
/** These few lines are left after a fold, since the grant that a waiter is about to read is among them. */
const KEPT_TAIL_BYTES = 1024;

interface Stamped {
  position: number;
  previous: number;
  entry: string;
}

export function writeStamped(nowUs: number, entry: string): string {
  return `${nowUs} ${entry}\n`;
}

function rowOf({ position, previous, entry }: Stamped): string {
  return `[${position},${previous},[],${entry}]`;
}

export class Item {
  readonly #snapshot: string;
  readonly #snapshotAt: number;
  readonly #lines: Stamped[] = [];
  readonly #lineBytes: number;

  constructor(value: string) {
    const rows = value.split('\n').slice(0, -1);
    this.#snapshot = value.startsWith('[') ? (rows.shift() ?? '') : '';
    this.#snapshotAt = Number.parseInt(this.#snapshot.slice(1, 20), 10) || 0;
    this.#lineBytes = value.length - this.#snapshot.length;
    let previous = this.#snapshotAt;
    for (const row of rows) {
      const space = row.indexOf(' ');
      const position = Math.max(previous + 1, Number(row.slice(0, space)));
      if (Number.isNaN(position)) throw damaged();
      this.#lines.push({ position, previous, entry: row.slice(space + 1) });
      previous = position;
    }
  }

  get needsFold(): boolean {
    return this.#lineBytes > Math.max(MIN_FOLD_BYTES, this.#snapshot.length / 4);
  }

  page(since: number, nowUs: number): string {
    const at = this.#lines.findLastIndex(({ position }) => position === since);
    const isWhole = at < 0 && (since === 0 || since !== this.#snapshotAt);
    const rows = this.#lines.slice(at + 1).map(rowOf);
    return [`[${nowUs},${isWhole},[]]`, isWhole ? this.#snapshot : '', ...rows].join('\n');
  }

  /** Returns the same log, with all but its last few lines replaced by a snapshot. */
  folded(): string {
    let bytes = 0;
    const cut =
      1 +
      this.#lines.findLastIndex(({ entry }) => {
        bytes += entry.length;
        return bytes > KEPT_TAIL_BYTES;
      });
    const { snapshot, lines } = readRows([this.#snapshot, ...this.#lines.slice(0, cut).map(rowOf)]);
    const replica = new Replica(snapshot);
    for (const line of lines) replica.apply(line);
    const tail = this.#lines.slice(cut).map(({ position, entry }) => writeStamped(position, entry));
    return `${replica.snapshot()}\n${tail.join('')}`;
  }
}
