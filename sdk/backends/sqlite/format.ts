/**
 * Any change to the stored format needs a new number.
 *
 * A file begins in format 1. Times are milliseconds of the file's time. The repository's `test/sqlite/format-1.sql` has the
 * schema and sample rows.
 * - `herdlock_meta`: file: `format`; `serial`, the last number given to a key or a batch; `boot` and `offset_ms`,
 *   which anchor the clock; `now_ms`, the time of the last write.
 * - `herdlock_keys`: key in use: `id`; `key`, as a JSON string; `version`, raised by each write; `last_fence`;
 *   `next_place` in the queue; `used_ms`; `due_ms`, its next deadline or its removal.
 * - `herdlock_claims`: holder or waiter: `key_id`; `id`; the key's `version` when the row last changed; `socket`, as
 *   `session.number`; `claim`, as JSON. An ended claim keeps its row for 512 versions, with no `claim` and the reason
 *   in `ended`, so a process reads only what changed since it last looked.
 * - `herdlock_sessions`: connection: `name`; `thread`, its identity as JSON; `heard_ms`, refreshed every 5 s while it
 *   waits.
 * - `herdlock_mail`: batch of replies: `session`; `serial`; `letter`, the batch as JSON.
 *
 * It moves to format 2 when it must first store a record or a new kind of waiter, and older releases then refuse it.
 * `test/sqlite/format-2.sql` is a sample.
 * - `herdlock_records`: key with records: `key`, as above; `records`, as JSON; `until_ms`, when the row is deleted, or
 *   null for never. It outlasts the key's other rows.
 */
import type { SqliteConnection } from './connection.ts';
import { unusable } from './faults.ts';

/** The newest format that this release reads. */
const FORMAT = 2;

const SCHEMA = `
CREATE TABLE herdlock_meta (format INTEGER NOT NULL, serial INTEGER NOT NULL, boot TEXT, offset_ms REAL, now_ms REAL NOT NULL);
CREATE TABLE herdlock_keys (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, last_fence INTEGER NOT NULL, next_place INTEGER NOT NULL, used_ms REAL NOT NULL, due_ms REAL NOT NULL);
CREATE INDEX herdlock_keys_by_due ON herdlock_keys (due_ms);
CREATE TABLE herdlock_claims (key_id INTEGER NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL, socket TEXT, claim TEXT, ended TEXT, PRIMARY KEY (key_id, id)) WITHOUT ROWID;
CREATE INDEX herdlock_claims_by_version ON herdlock_claims (key_id, version);
CREATE TABLE herdlock_sessions (name TEXT PRIMARY KEY, thread TEXT NOT NULL, heard_ms REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE herdlock_mail (session TEXT NOT NULL, serial INTEGER NOT NULL, letter TEXT NOT NULL, PRIMARY KEY (session, serial)) WITHOUT ROWID;
INSERT INTO herdlock_meta VALUES (1, 0, NULL, NULL, 0);
`;

const TO_FORMAT_2 = `
CREATE TABLE herdlock_records (key TEXT PRIMARY KEY, until_ms REAL, records TEXT NOT NULL);
CREATE INDEX herdlock_records_by_end ON herdlock_records (until_ms);
UPDATE herdlock_meta SET format = 2;
`;

/** The tables that are checked on opening. That of the records is left out, because it may be large. */
export const TABLES = ['meta', 'keys', 'claims', 'sessions', 'mail'].map((name) => `herdlock_${name}`);

/** The one row of `herdlock_meta`. */
export interface Meta {
  format: number;
  /** The last number given to a key or a batch of replies. */
  serial: number;
  boot: string | null;
  /** The file's time less the host's monotonic clock. */
  offset_ms: number | null;
  /** The file's time at the last write. */
  now_ms: number;
}

/** A key is stored as JSON, because drivers differ over a NUL in text. */
export function nameOf(key: string): string {
  return JSON.stringify(key);
}

export function hasTables(db: SqliteConnection): boolean {
  return db.get("SELECT 1 FROM sqlite_master WHERE name = 'herdlock_meta'") !== undefined;
}

export function createTables(db: SqliteConnection): void {
  if (db.transaction('DEFERRED', () => hasTables(db))) return;
  db.transaction('IMMEDIATE', () => hasTables(db) || db.exec(SCHEMA));
}

/** Must run in a write's transaction, so that it is undone with that write. */
export function moveToFormat2(db: SqliteConnection, meta: Meta): void {
  if (meta.format === 1) db.exec(TO_FORMAT_2);
  meta.format = 2;
}

/** Every transaction starts here, since a newer version may take the file over at any time. */
export function readMeta(db: SqliteConnection): Meta {
  const meta = db.get<Meta>('SELECT * FROM herdlock_meta');
  if (meta?.format === 1 || meta?.format === FORMAT) return meta;
  if (!meta || !(meta.format > FORMAT)) throw new Error('herdlock_meta is malformed');
  throw unusable(
    `has format ${meta.format}, and this version reads up to format ${FORMAT}. Upgrade herdlock.`,
  );
}

export function writeMeta(db: SqliteConnection, { serial, boot, offset_ms, now_ms }: Meta): void {
  const sql = 'UPDATE herdlock_meta SET serial = ?, boot = ?, offset_ms = ?, now_ms = ?';
  db.run(sql, serial, boot, offset_ms, now_ms);
}
