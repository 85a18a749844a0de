/** The one file of `herdlock serve`. */
import { closeSync, fdatasyncSync, fstatSync, openSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { DatabaseSync, type StatementSync } from 'node:sqlite';
import type { Holder } from '../../core/key-state.ts';
import type { Records } from '../../core/records.ts';
import { messageOf } from '../../protocol/lock-error.ts';
import type { Changes, HolderRow, TableStorage } from '../../server/table/storage.ts';
import { objectNameOf, readOldFolder, retireOldFolder } from './old-folder.ts';
import { syncFolder } from './sync-folder.ts';

const DATABASE_FILE = 'locks.db';
/** The file's `user_version`. Format 1 was workerd's folder, with a file for each key. */
const FORMAT = 2;
/** The file's `application_id`: "Hrdl" in ASCII. */
const APPLICATION_ID = 0x4872646c;

const TABLES = `
  CREATE TABLE holders (row INTEGER PRIMARY KEY, key TEXT NOT NULL, holder TEXT NOT NULL);
  CREATE TABLE fences (ceiling INTEGER NOT NULL);
  INSERT INTO fences VALUES (0);
  CREATE TABLE records (key BLOB PRIMARY KEY, records TEXT NOT NULL, until_ms REAL NOT NULL, is_listed INTEGER NOT NULL);
  CREATE INDEX records_by_end ON records (until_ms);
  CREATE INDEX listed_records ON records (key) WHERE is_listed;
  CREATE TABLE imported (name TEXT PRIMARY KEY, holders TEXT NOT NULL, until_ms REAL NOT NULL);
  CREATE INDEX imported_by_end ON imported (until_ms);
  PRAGMA application_id = ${APPLICATION_ID};
  PRAGMA user_version = ${FORMAT};`;

/** SQLite's primary result code for a full disk. */
const SQLITE_FULL = 13;

/** A failure whose message is complete. */
class StorageError extends Error {}

interface Opened {
  db: DatabaseSync;
  /** SQLite's log, which we sync ourselves: `fdatasync` is cheaper than its `fsync`, and not every commit needs one. */
  wal: number;
  statements: Map<string, StatementSync>;
}

export class Database implements TableStorage {
  readonly #folder: string;
  readonly #path: string;
  /** Open to the end, since closing any descriptor of the file would drop SQLite's locks on it. */
  readonly #file: number;
  readonly #identity: string;
  #opened: Opened | undefined;
  /** Most services have neither, and then need not look for them at each key. */
  #hasRecords = false;
  #hasImported = false;

  constructor(folder: string) {
    this.#folder = folder;
    this.#path = join(folder, DATABASE_FILE);
    // The ids of leases are secrets. SQLite gives its other files the mode of this one.
    this.#file = openSync(this.#path, 'a', 0o600);
    this.#identity = identityOf(fstatSync(this.#file, { bigint: true }));
  }

  open(): ReturnType<TableStorage['open']> {
    return this.#naming(() => {
      this.#checkFile();
      this.#disconnect();
      const db = new DatabaseSync(this.#path);
      try {
        prepare(db);
        this.#opened = { db, wal: openSync(`${this.#path}-wal`, 'r+'), statements: new Map() };
      } catch (error) {
        db.close();
        throw error;
      }
      // What a killed process wrote, or what a failed sync left, can be read and yet not be on the disk.
      db.exec('PRAGMA wal_checkpoint(RESTART)');
      const hasOldFolder = this.#transaction(() => this.#importOldFolder());
      this.sync();
      syncFolder(this.#folder);
      retireOldFolder(this.#folder, hasOldFolder);
      this.#noteEmptyTables();
      return {
        fenceCeiling: this.#sql('SELECT ceiling FROM fences').get()?.ceiling as number,
        holders: this.#holders(),
      };
    });
  }

  recordsOf(key: string): Records | undefined {
    if (!this.#hasRecords) return undefined;
    const row = this.#naming(() =>
      this.#sql('SELECT records FROM records WHERE key = ?').get(Buffer.from(key)),
    );
    return row && JSON.parse(row.records as string);
  }

  cappedKeys(prefix: string, nowMs: number, most: number): [string, Records][] {
    const from = Buffer.from(prefix);
    // No byte of UTF-8 is this high.
    const to = Buffer.concat([from, Buffer.of(0xff)]);
    const rows = this.#naming(() =>
      this.#sql(
        `SELECT key, records FROM records INDEXED BY listed_records
         WHERE is_listed AND key >= coalesce(?, x'') AND key < ? AND coalesce(records ->> '$.cap.untilMs' > ?, 1) LIMIT ?`,
      ).all(from, to, nowMs, most),
    );
    return rows.map(({ key, records }) => [
      Buffer.from(key as Uint8Array).toString(),
      JSON.parse(records as string),
    ]);
  }

  importedHolders(key: string): Holder[] | undefined {
    if (!this.#hasImported) return undefined;
    const row = this.#naming(() =>
      this.#sql('SELECT holders FROM imported WHERE name = ?').get(objectNameOf(key)),
    );
    return row && JSON.parse(row.holders as string);
  }

  write({ holders, records, fenceCeiling, adopted }: Changes): void {
    this.#naming(() =>
      this.#transaction(() => {
        const put = this.#sql('REPLACE INTO holders VALUES (?, ?, ?)');
        const drop = this.#sql('DELETE FROM holders WHERE row = ?');
        for (const [number, row] of holders) {
          // A key is stored as JSON, since some versions of the driver cut a text at a NUL.
          if (row) put.run(number, JSON.stringify(row.key), JSON.stringify(row.holder));
          else drop.run(number);
        }
        for (const [key, row] of records) {
          this.#hasRecords = true;
          if (!row) this.#sql('DELETE FROM records WHERE key = ?').run(Buffer.from(key));
          else
            this.#sql('REPLACE INTO records VALUES (?, ?, ?, ?)').run(
              Buffer.from(key),
              JSON.stringify(row.records),
              row.untilMs,
              row.records.cap ? 1 : 0,
            );
        }
        if (fenceCeiling !== undefined) this.#raiseFences(fenceCeiling);
        for (const key of adopted) this.#sql('DELETE FROM imported WHERE name = ?').run(objectNameOf(key));
      }),
    );
  }

  sync(): void {
    this.#naming(() => fdatasyncSync((this.#opened as Opened).wal));
    this.check();
  }

  /** A write to a deleted file succeeds, and is gone with the process. */
  check(): void {
    this.#naming(() => {
      this.#checkFile();
      if (fstatSync((this.#opened as Opened).wal).nlink === 0)
        throw new StorageError(`The service's ${DATABASE_FILE}-wal was removed. It is making a new one.`);
    });
  }

  sweep(nowMs: number, most: number): boolean {
    if (!this.#hasRecords && !this.#hasImported) return false;
    return this.#naming(() => {
      const counts = ['records', 'imported'].map((table) => {
        const ended = `SELECT rowid FROM ${table} WHERE until_ms <= ? LIMIT ?`;
        return this.#sql(`DELETE FROM ${table} WHERE rowid IN (${ended})`).run(nowMs, most).changes;
      });
      this.#noteEmptyTables();
      return counts.includes(most);
    });
  }

  close(): void {
    this.#disconnect();
    closeSync(this.#file);
  }

  *#holders(): Generator<HolderRow> {
    const page = this.#sql('SELECT row, key, holder FROM holders WHERE row > ? ORDER BY row LIMIT 1000');
    for (let rows = page.all(0); rows.length > 0; rows = page.all(rows.at(-1)?.row as number)) {
      for (const { row, key, holder } of rows)
        yield { row: row as number, key: JSON.parse(key as string), holder: JSON.parse(holder as string) };
    }
  }

  /** Returns whether there was one. It always writes, and so shows whether a disk that was full has room again. */
  #importOldFolder(): boolean {
    (this.#opened as Opened).db.exec(`PRAGMA user_version = ${FORMAT}`);
    const keys = readOldFolder(this.#folder);
    if (!keys) return false;
    // An import that was cut short is done again: the earlier release may have run since.
    this.#sql('DELETE FROM imported').run();
    for (const { name, lastFence, holders, untilMs } of keys) {
      this.#raiseFences(lastFence);
      if (holders.length > 0)
        this.#sql('INSERT INTO imported VALUES (?, ?, ?)').run(name, JSON.stringify(holders), untilMs);
    }
    return true;
  }

  #noteEmptyTables(): void {
    this.#hasRecords = this.#sql('SELECT 1 FROM records').get() !== undefined;
    this.#hasImported = this.#sql('SELECT 1 FROM imported').get() !== undefined;
  }

  #raiseFences(ceiling: number): void {
    this.#sql('UPDATE fences SET ceiling = max(ceiling, ?)').run(ceiling);
  }

  #checkFile(): void {
    const stats = statSync(this.#path, { bigint: true, throwIfNoEntry: false });
    if (stats && identityOf(stats) === this.#identity) return;
    throw new StorageError(
      `The service's data folder, or ${DATABASE_FILE} in it, was removed or replaced. Put it back, or restart the service.`,
    );
  }

  #sql(text: string): StatementSync {
    const { db, statements } = this.#opened as Opened;
    let statement = statements.get(text);
    if (!statement) {
      statement = db.prepare(text);
      statements.set(text, statement);
    }
    return statement;
  }

  /** After a failure the connection is closed before its next use, which rolls the transaction back. */
  #transaction<T>(work: () => T): T {
    this.#sql('BEGIN IMMEDIATE').run();
    const result = work();
    this.#sql('COMMIT').run();
    return result;
  }

  #disconnect(): void {
    const opened = this.#opened;
    this.#opened = undefined;
    if (!opened) return;
    closeSync(opened.wal);
    opened.db.close();
  }

  #naming<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof StorageError) throw error;
      const { code, errcode = 0 } = error as { code?: string; errcode?: number };
      throw new StorageError(
        errcode % 256 === SQLITE_FULL || code === 'ENOSPC'
          ? "The service's disk is full. Free some space, and it will go on by itself."
          : `The service cannot use its ${DATABASE_FILE}: ${messageOf(error).replace(/\.$/, '')}.`,
      );
    }
  }
}

function identityOf({ dev, ino }: { dev: bigint; ino: bigint }): string {
  return `${dev}:${ino}`;
}

/** Makes the tables in a new file, and refuses a file that this release must not touch. */
function prepare(db: DatabaseSync): void {
  const read = (sql: string) => Object.values(db.prepare(sql).get() ?? {})[0];
  db.exec('PRAGMA busy_timeout = 1000');
  const isNew = read('SELECT count(*) FROM sqlite_schema') === 0;
  if (!isNew && read('PRAGMA application_id') !== APPLICATION_ID)
    throw new StorageError(`${DATABASE_FILE} is not a file of "herdlock serve". Choose another --data.`);
  const format = read('PRAGMA user_version');
  if (!isNew && format !== FORMAT) {
    throw new StorageError(
      `${DATABASE_FILE} is in format ${format}, and this Herdlock reads format ${FORMAT}. Run the newer release.`,
    );
  }
  db.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL');
  // The log is made by the first transaction.
  db.exec(`BEGIN IMMEDIATE; ${isNew ? TABLES : ''} COMMIT`);
}
