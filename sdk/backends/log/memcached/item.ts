/**
 * A log as one Memcached item. Memcached can append but cannot stamp, so an entry is stored as its author's time,
 * a space and the entry, and gets its position when it is read. A snapshot, if there is one, comes first: `@`, its
 * position, a space, and its row, deflated and in base64. Every poll fetches the snapshot, and few have to open it.
 */
import { deflateSync, inflateSync } from 'node:zlib';
import { damaged, readRows } from '../format.ts';
import { Replica } from '../replica.ts';

/** Everyone reads the whole item each time, so it is folded as soon as its entries are a good part of it. */
const MIN_FOLD_BYTES = 8192;
/** These entries are left after a fold, so that a waiter can go on from its last poll without the snapshot. */
const KEPT_TAIL_BYTES = 6144;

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
  readonly #packed: string;
  readonly #snapshotAt: number;
  readonly #entries: Stamped[] = [];
  readonly #entryBytes: number;

  constructor(value: string) {
    const rows = value.split('\n').slice(0, -1);
    const head = value.startsWith('@') ? (rows.shift() ?? '') : '';
    this.#packed = head.slice(head.indexOf(' ') + 1);
    this.#snapshotAt = Number.parseInt(head.slice(1, 20), 10) || 0;
    this.#entryBytes = value.length - head.length;
    let previous = this.#snapshotAt;
    for (const row of rows) {
      const space = row.indexOf(' ');
      const position = Math.max(previous + 1, Number(row.slice(0, space)));
      if (Number.isNaN(position)) throw damaged();
      this.#entries.push({ position, previous, entry: row.slice(space + 1) });
      previous = position;
    }
  }

  get needsFold(): boolean {
    return this.#entryBytes > KEPT_TAIL_BYTES + this.#foldBytes;
  }

  /** Whether the log has gone on growing since it first needed a fold. */
  get isOverdue(): boolean {
    return this.#entryBytes > KEPT_TAIL_BYTES + 2 * this.#foldBytes;
  }

  page(since: number, nowUs: number): string {
    const at = this.#entries.findLastIndex(({ position }) => position === since);
    const isWhole = at < 0 && (since === 0 || since !== this.#snapshotAt);
    const rows = this.#entries.slice(at + 1).map(rowOf);
    return [`[${nowUs},${isWhole},[]]`, isWhole ? this.#snapshot() : '', ...rows].join('\n');
  }

  /** Returns the same log, with all but its last few entries replaced by a snapshot. */
  folded(): string {
    let bytes = 0;
    const cut =
      1 +
      this.#entries.findLastIndex(({ entry }) => {
        bytes += entry.length;
        return bytes > KEPT_TAIL_BYTES;
      });
    const replica = Replica.of(readRows([this.#snapshot(), ...this.#entries.slice(0, cut).map(rowOf)]));
    const tail = this.#entries.slice(cut).map(({ position, entry }) => writeStamped(position, entry));
    const packed = deflateSync(replica.snapshot(), { level: 1 }).toString('base64');
    return `@${replica.position} ${packed}\n${tail.join('')}`;
  }

  get #foldBytes(): number {
    return Math.max(MIN_FOLD_BYTES, this.#packed.length / 2);
  }

  #snapshot(): string {
    try {
      return this.#packed && inflateSync(Buffer.from(this.#packed, 'base64')).toString();
    } catch {
      throw damaged();
    }
  }
}
