// Durable Objects cannot be listed, so a busy key reports itself to one more object, the board. It reports from a
// timer, never on the way to a grant, and at most once a second. A stuck key has nothing new to say, and hibernates.
// The board therefore never drops a key for silence: it asks the key.
//
// The board's storage is in format 1: a row `{ format, summary, heardAtMs }` under each listed key's name, and one
// with `missingUntilMs` under the empty name once a key has found no room.
//
// The list is about a second behind, and up to five when a report was lost. A queue that lasts under a second may
// never show. A full board drops the least urgent keys without a cap, whatever their prefix; each returns with its next
// report. A stuck key may not report until its lease ends, so `full` stays set for as long as that lease had left,
// and up to a minute more. A chosen key's own status is always exact.

import type { Clock } from '../../leasing/clock.ts';
import { MAX_RETAIN_MS } from '../../protocol/limits.ts';
import type { Reply } from '../../protocol/messages.ts';
import {
  type BusyKeys,
  byRightToStay,
  byUrgency,
  listed,
  REPEAT_MS,
  type Summary,
  summarizeForBoard,
} from './busy-key.ts';

export interface BoardHost {
  clock: Pick<Clock, 'wallMs' | 'after'>;
  rows: {
    list(): Iterable<[string, unknown]>;
    put(name: string, row: unknown): void;
    delete(name: string): void;
  };
  setAlarm(atMs: number): void;
  /** Deletes all storage, the alarm too. */
  erase(): void;
  /** Asks a key for its status. It never rejects. */
  statusOf(key: string): Promise<Reply>;
}

const FORMAT = 1;
/** One call may have to ask every key, and may make 1,000 subrequests. */
export const MAX_BOARD_KEYS = 500;
/** The board asks the keys that have said nothing for this long. It is less than a key needs to hibernate. */
const TRUST_MS = 5000;
const ANSWER_MS = 1500;
const SWEEP_MS = 300_000;
/** An empty board waits this long before it erases itself, so that a key that comes and goes writes little. */
const LINGER_MS = 15_000;
/** The row that remembers that keys are missing. No key has this name. */
const MISSING_ROW = '';

interface BoardEntry {
  /** `null` once the key is no longer busy. Its row stays until the next sweep. */
  summary: Summary | null;
  heardAtMs: number;
  asking?: Promise<void>;
}

interface Row extends Omit<BoardEntry, 'asking'> {
  format: unknown;
  missingUntilMs?: number;
}

function standingOf(summary: Summary | null): string {
  return `${!!summary?.cap} ${!!summary?.isResting}`;
}

/**
 * The list of busy keys. Only the keys know the truth, and one that is stuck says nothing for hours, so
 * silence never removes an entry: the board asks the key. That also mends a report that was lost.
 *
 * A row is written when a key joins, gains or loses a cap, or starts or stops resting. It only reminds a restarted
 * board whom to ask and whom to keep. Other changes stay in memory.
 */
export class Board {
  readonly #host: BoardHost;
  readonly #entries = new Map<string, BoardEntry>();
  #alarmAtMs: number | null;
  /** By this time, every key that found no room has reported again or stopped being busy. */
  #missingUntilMs = 0;

  /** Throws if a newer release wrote the rows. */
  constructor(host: BoardHost, alarmAtMs: number | null) {
    this.#host = host;
    this.#alarmAtMs = alarmAtMs;
    for (const [key, row] of host.rows.list() as Iterable<[string, Row]>) {
      if (row.format !== FORMAT) {
        throw new Error(
          `The board is stored in format ${row.format}, and this Herdlock reads format ${FORMAT}. Deploy the newer release.`,
        );
      }
      if (key === MISSING_ROW) this.#missingUntilMs = row.missingUntilMs ?? 0;
      else this.#entries.set(key, { summary: row.summary, heardAtMs: row.heardAtMs });
    }
  }

  heard(key: string, summary: Summary | null): void {
    const heardAtMs = this.#host.clock.wallMs();
    const entry = this.#entries.get(key);
    if (!entry && (!summary || !this.#makeRoomFor(summary))) return;
    if (!entry || (summary && standingOf(summary) !== standingOf(entry.summary))) {
      this.#host.rows.put(key, { format: FORMAT, summary, heardAtMs });
    }
    this.#entries.set(key, { summary, heardAtMs });
    this.#planSweep();
  }

  async list(prefix: string): Promise<BusyKeys> {
    const isStale = await this.#askQuietKeys(prefix);
    const keys = this.#busy(prefix).map(
      ([, entry]): Summary => ({ ...this.#aged(entry), ...(isStale(entry) && { stale: true }) }),
    );
    const full = this.#busy().length >= MAX_BOARD_KEYS || this.#mayMissKeys();
    return { status: 'ok', keys: keys.sort(byUrgency).map(listed), full };
  }

  /** The alarm's work: it clears away what nobody is looking at. */
  async sweep(): Promise<void> {
    this.#alarmAtMs = null;
    await this.#askQuietKeys('');
    if (this.#isIdle()) {
      this.#entries.clear();
      this.#alarmAtMs = null;
      this.#host.erase();
      return;
    }
    for (const [key, { summary }] of this.#entries) if (!summary) this.#drop(key);
    this.#planSweep();
  }

  #busy(prefix = ''): [string, BoardEntry][] {
    return [...this.#entries].filter(([key, { summary }]) => summary && key.startsWith(prefix));
  }

  #mayMissKeys(): boolean {
    return this.#host.clock.wallMs() < this.#missingUntilMs;
  }

  #isIdle(): boolean {
    return this.#busy().length === 0 && !this.#mayMissKeys();
  }

  /** A busy entry's figures as of now. */
  #aged({ summary, heardAtMs }: BoardEntry): Summary {
    const { holding, heldMs, waiting, waitedMs, cap } = summary as Summary;
    const ageMs = Math.max(0, this.#host.clock.wallMs() - heardAtMs);
    return {
      ...(summary as Summary),
      heldMs: holding > 0 ? heldMs + ageMs : 0,
      waitedMs: waiting > 0 ? waitedMs + ageMs : 0,
      ...(cap?.expiresInMs && { cap: { ...cap, expiresInMs: Math.max(0, cap.expiresInMs - ageMs) } }),
    };
  }

  /** Returns a test for the entries that were asked in vain. One slow key must not hold up the listing. */
  async #askQuietKeys(prefix: string): Promise<(entry: BoardEntry) => boolean> {
    const { clock } = this.#host;
    const quiet = this.#busy(prefix).filter(
      ([, { heardAtMs }]) => Math.abs(clock.wallMs() - heardAtMs) >= TRUST_MS,
    );
    for (const [key, entry] of quiet) entry.asking ??= this.#ask(key, entry);
    await new Promise<void>((resolve) => {
      const cancel = clock.after(ANSWER_MS, resolve);
      void Promise.all(quiet.map(([, entry]) => entry.asking))
        .then(cancel)
        .then(resolve);
    });
    const asked = new Set(quiet.map(([, entry]) => entry));
    return (entry) => asked.has(entry);
  }

  async #ask(key: string, entry: BoardEntry): Promise<void> {
    const reply = await this.#host.statusOf(key);
    entry.asking = undefined;
    // A report that came meanwhile has replaced the entry, and may be newer than this answer.
    if (reply.status !== 'ok' || this.#entries.get(key) !== entry) return;
    // A lease that has ended never resumes, so the key rests for as long as the same leases are there.
    const { isResting, fence, holding } = entry.summary as Summary;
    const isSame = reply.holders[0]?.fence === fence && reply.holders.length === holding;
    this.heard(key, summarizeForBoard(key, reply, isResting && isSame));
  }

  #makeRoomFor(newcomer: Summary): boolean {
    if (this.#entries.size < MAX_BOARD_KEYS) return true;
    let least: Summary = newcomer;
    for (const [key, entry] of this.#entries) {
      if (!entry.summary) return this.#drop(key);
      const busy = this.#aged(entry);
      if (byRightToStay(busy, least) > 0) least = busy;
    }
    this.#noteMissing(this.#entries.get(least.key)?.summary ?? newcomer);
    return least !== newcomer && this.#drop(least.key);
  }

  /** A key that is left out repeats its report when it next wakes, and its lease's end or renewal wakes it. */
  #noteMissing({ expiresInMs = 0, cap }: Summary): void {
    const heardAtMs = this.#host.clock.wallMs();
    const cappedForMs = cap ? (cap.expiresInMs ?? MAX_RETAIN_MS) : 0;
    const untilMs = heardAtMs + Math.max(expiresInMs, cappedForMs) + REPEAT_MS;
    if (untilMs <= this.#missingUntilMs) return;
    // The time to spare keeps a stream of such keys from costing a write each.
    const missingUntilMs = untilMs + REPEAT_MS;
    this.#host.rows.put(MISSING_ROW, { format: FORMAT, summary: null, heardAtMs, missingUntilMs });
    this.#missingUntilMs = missingUntilMs;
  }

  #drop(key: string): boolean {
    this.#host.rows.delete(key);
    return this.#entries.delete(key);
  }

  #planSweep(): void {
    const nowMs = this.#host.clock.wallMs();
    const atMs = nowMs + (this.#isIdle() ? LINGER_MS : SWEEP_MS);
    // An alarm that is long overdue was lost.
    if (this.#alarmAtMs !== null && this.#alarmAtMs <= atMs && this.#alarmAtMs > nowMs - SWEEP_MS) return;
    this.#host.setAlarm(atMs);
    this.#alarmAtMs = atMs;
  }
}
