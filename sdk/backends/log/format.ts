/**
 * How a log is written down. Each row is one JSON array, in ASCII:
 *
 *     an entry    [position, previous position or 0, [dead wake-up connections], what its author wrote]
 *     a snapshot  [position, null, [], state after the entry at that position]
 *
 * A position is a time in microseconds. If the server's clock has been put back, so that an entry's position is over a
 * second ahead of it, the entry ends with what the clock read. The next position is then as much later as the clock is.
 *
 * What a log means is as much a part of the format as how it is spelled: two clients that replayed it by different
 * rules could both hold the key. So a change to what `step` or `Replica` decides needs a new `FORMAT`, with the
 * old rules kept for old entries. test/stores/format-1.txt and format-2.txt pin them.
 *
 * Format 2 adds `once`, rates, caps and head starts. A log has format 1 until an entry uses one of those, so that older
 * clients can go on sharing a key that uses none.
 *
 * In JSON fields and SQL, names stay as they were first stored: a `line` is an entry, a `bell` is a wake-up
 * connection, and to `ring` is to notify one.
 */
import { createHash } from 'node:crypto';
import type { Holder, Waiter } from '../../../src/core/key-state.ts';
import type { Records } from '../../../src/core/records.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { type Json, type KeyRequest, needsFormat2 } from '../../../src/protocol/messages.ts';
import type { RecentEnd } from './recent-ends.ts';

/** The newest format that this release reads. */
const FORMAT = 2;

/** A request on one of the author's channels, or the end of a channel. */
export type LoggedCommand = [channel: number, ref: number, request: KeyRequest] | [channel: number];

export interface Entry {
  format: number;
  /** The newest format that the author reads, if that is newer than 1. */
  reads?: number;
  /** The author's session. */
  from: string;
  /** The author knows its own entry by this. */
  serial: number;
  /** Which of the author's wake-up connections is open, counted from 1. It is 0 while the author polls. */
  bell: number;
  /** An entry with no command shows that its author is alive, and lets deadlines pass. */
  run: LoggedCommand[];
  /** An entry that acquires or sets a cap names its key, so that the keys can be listed. The rules do not use it. */
  key?: string;
}

/** When a session last wrote, as a position, and which wake-up connection it had. */
export interface Presence {
  heardAt: number;
  bell: number;
}

/** A piece of work that was announced as done, and the sockets that were waiting for it. */
export interface Completion {
  sockets: string[];
  value?: Json;
}

export interface SavedState {
  format: number;
  lastFence: number;
  usedAtMs: number;
  holders: Holder[];
  waiters: Waiter[];
  records?: Records | undefined;
  ends: RecentEnd[];
  sessions: [name: string, presence: Presence][];
  completions: Completion[];
  marks: number[];
  key?: string;
}

/** An entry, with what the store added to it. */
export interface StoredEntry {
  position: number;
  previous: number;
  dead: string[];
  entry: Entry;
  bytes: number;
  /** How far the log's time is ahead of the server's clock. */
  leadMs: number;
}

export interface Snapshot {
  position: number;
  saved: SavedState;
}

export interface Rows {
  snapshot?: Snapshot;
  entries: StoredEntry[];
}

export interface Page extends Rows {
  /** The store's clock. */
  nowMs: number;
  /** The log has no entry at `since`, so the page has all of it, from its snapshot if it has one. */
  isWhole: boolean;
  dead: string[];
  /** Until when the store keeps the log, or 0. Only the page of a write tells it. */
  keptUntilMs: number;
}

/** Only these reach the log, so that a field that the protocol gains cannot change a format by accident. */
const FIELDS_OF_FORMAT_1 = new Set([
  ...['op', 'id', 'waitMs', 'limit', 'weight', 'shared', 'ttlMs', 'graceMs', 'minHoldMs', 'maxQueue'],
  ...['owner', 'done', 'value', 'unused', 'fence', 'forMs'],
]);
const FIELDS_OF_FORMAT_2 = new Set([
  ...FIELDS_OF_FORMAT_1,
  ...[
    'fingerprint',
    'retainMs',
    'omitted',
    'rate',
    'perMs',
    'cost',
    'atMs',
    'actual',
    'reason',
    'headStartMs',
  ],
]);

/** The oldest format that can hold the request. */
export function formatOf(request: KeyRequest): number {
  return needsFormat2(request) || (request.op === 'release' && request.omitted) ? 2 : 1;
}

/** With nothing but ASCII in it, a row means the same under any encoding or collation. */
function toAscii(value: unknown): string {
  return JSON.stringify(value).replace(
    /[\u007f-\uffff]/g,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** A store finds a log by this digest, so no key is too long for it, or means anything to its query language. */
export function logName(key: string): string {
  return createHash('sha256').update(key).digest('base64url').slice(0, 32);
}

export function socketName(session: string, channel: number): string {
  return `${session}.${channel}`;
}

export function sessionOf(socket: string): string {
  return socket.slice(0, socket.indexOf('.'));
}

export function wakeUpName(session: string, count: number): string {
  return `herdlock-${session}-${count}`;
}

export function writeCommand(command: LoggedCommand): string {
  if (command.length === 1) return toAscii(command);
  const [channel, ref, request] = command;
  const known = formatOf(request) === 1 ? FIELDS_OF_FORMAT_1 : FIELDS_OF_FORMAT_2;
  const fields: Record<string, unknown> = {};
  for (const name in request) {
    const value = request[name as keyof KeyRequest];
    if (value !== undefined && known.has(name)) fields[name] = value;
  }
  return toAscii([channel, ref, fields]);
}

/** `commands` come from `writeCommand`. */
export function writeEntry(
  from: string,
  serial: number,
  wakeUpCount: number,
  commands: string[],
  key?: string,
  format = 1,
): string {
  const named = key === undefined ? '' : `,"key":${toAscii(key)}`;
  return `{"format":${format},"reads":${FORMAT},"from":"${from}","serial":${serial},"bell":${wakeUpCount},"run":[${commands.join()}]${named}}`;
}

export function writeSnapshot({ position, saved }: Snapshot): string {
  return toAscii([position, null, [], saved]);
}

export function damaged(): LockError {
  return new LockError('invalid', "This key's log is damaged. Stop its clients, and delete the log.");
}

export function readRows(rows: string[]): Rows {
  const read: Rows = { entries: [] };
  for (const row of rows) {
    if (row === '') continue;
    const [position, previous, dead, body, clockUs = position] = parseRow(row);
    const leadMs = (position - clockUs) / 1000;
    if (previous === null) read.snapshot = { position, saved: body as SavedState };
    else read.entries.push({ position, previous, dead, entry: body as Entry, bytes: row.length, leadMs });
  }
  return read;
}

/**
 * A page is the row `[the clock in µs, whether it is whole, [dead wake-up connections], keptUntilMs if it is known]`,
 * and then rows of the log.
 */
export function readPage(text: string): Page {
  const rows = text.split('\n');
  const [nowUs, isWhole, dead, keptUntilMs = 0] = JSON.parse(rows.shift() as string);
  const { snapshot, entries } = readRows(rows);
  return { nowMs: nowUs / 1000, isWhole, dead, keptUntilMs, snapshot, entries };
}

/** Looks for the key's name in a log that cannot be read. A shared result may have such a field too, so the digest decides. */
export function keyIn(text: string, log: string): string | undefined {
  const names = text.match(/(?<="key":)"(?:[ !#-[\]-~]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"/g) ?? [];
  return names.map((name): string => JSON.parse(name)).find((key) => logName(key) === log);
}

function parseRow(row: string): [number, number | null, string[], Entry | SavedState, number?] {
  let parsed: ReturnType<typeof parseRow>;
  try {
    parsed = JSON.parse(row);
  } catch {
    throw damaged();
  }
  const format = parsed?.[3]?.format;
  if (format === 1 || format === FORMAT) return parsed;
  if (!(Number.isInteger(format) && format > FORMAT)) throw damaged();
  throw new LockError(
    'invalid',
    `This key's log has format ${format}, and this release of Herdlock reads up to format ${FORMAT}. Upgrade it.`,
  );
}
