/** The two ways to come by a database: open a file, or borrow the user's handle. */
import { accessSync, constants, existsSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import type { DatabaseSync } from 'node:sqlite';
import { messageOf } from '../../../src/protocol/lock-error.ts';
import { SqliteConnection, type SqliteDatabase } from './connection.ts';
import { unusable } from './faults.ts';
import { createTables, hasTables, readMeta, TABLES } from './format.ts';

/** A database that has Herdlock's tables. */
export interface OpenDatabase {
  db: SqliteConnection;
  /** Its real path. Absent in memory. */
  path?: string;
  /** Whether the file was deleted or replaced, so that newcomers no longer meet us in it. */
  hasMoved(): boolean;
  close(): void;
}

export interface SqliteSource {
  /** For error messages. */
  name: string;
  /** Equal for sources that can share a connection. */
  identity: unknown;
  /** Equal for sources that are one database. */
  place: unknown;
  /** Throws if the database is busy, and may be called again. */
  open(): OpenDatabase;
}

const SMALLEST_DATABASE_BYTES = 512;
const NOT_OURS =
  'is not a Herdlock file. Name a new file, or pass an open handle as { database } to share it.';

export function fileSource(path: string, driver: typeof DatabaseSync): SqliteSource {
  return {
    name: `The SQLite file ${JSON.stringify(path)}`,
    identity: path,
    place: realPathOf(path),
    open: () => openFile(path, driver),
  };
}

export function handleSource(handle: SqliteDatabase): SqliteSource {
  const path = pathOf(handle);
  const db = new SqliteConnection(handle, true);
  return {
    name: path ? `The SQLite file ${JSON.stringify(path)}` : 'The SQLite database',
    identity: handle,
    place: path ? realPathOf(resolve(path)) : handle,
    open() {
      createTables(db);
      const sql = "SELECT file FROM pragma_database_list WHERE name = 'main'";
      const file = db.transaction('DEFERRED', () => db.get<{ file: string }>(sql))?.file;
      return { db, path: file || undefined, hasMoved: () => false, close() {} };
    },
  };
}

/** Follows links as far as the path exists, since the file is made only on first use. */
function realPathOf(path: string): string {
  if (existsSync(path)) return realpathSync(path);
  return dirname(path) === path ? path : join(realPathOf(dirname(path)), basename(path));
}

/** `null` for a database in memory, and `undefined` if the handle does not say. */
export function pathOf(handle: SqliteDatabase): string | null | undefined {
  const known = handle as { memory?: boolean; name?: string; isOpen?: boolean; location?(): string | null };
  if (known.memory) return null;
  return known.isOpen ? known.location?.() : known.name;
}

// The file is never opened but through SQLite: closing any other descriptor would drop this process's locks.
function openFile(path: string, driver: typeof DatabaseSync): OpenDatabase {
  const found = statSync(path, { throwIfNoEntry: false });
  if (found) {
    // SQLite would take a file of one byte for an empty one, and write over it.
    if (!found.isFile() || (found.size > 0 && found.size < SMALLEST_DATABASE_BYTES)) throw unusable(NOT_OURS);
    accessSync(path, constants.R_OK | constants.W_OK);
    // A writable connection would fold a stranger's log into the file as it closed.
    if (found.size > 0 && existsSync(`${realpathSync(path)}-wal`)) examineReadOnly(path, driver);
  }

  const handle = new driver(path);
  try {
    const db = new SqliteConnection(handle, false);
    if (examine(db) === 'empty') db.exec('PRAGMA journal_mode = WAL');
    // In WAL mode a commit then outlives any process without waiting for the disk.
    if (db.pragma('journal_mode') === 'wal') db.exec('PRAGMA synchronous = NORMAL');
    createTables(db);
    const { ino } = statSync(path);
    return {
      db,
      path: realpathSync(path),
      hasMoved: () => statSync(path, { throwIfNoEntry: false })?.ino !== ino,
      close: () => handle.close(),
    };
  } catch (error) {
    handle.close();
    throw error;
  }
}

function examineReadOnly(path: string, driver: typeof DatabaseSync): void {
  const reader = new driver(path, { readOnly: true });
  try {
    examine(new SqliteConnection(reader, false));
  } catch (error) {
    // A log that needs recovery, or is just being removed, can stop a reader. That says nothing of the file.
    if (!/readonly|unable to open|I\/O error/.test(messageOf(error))) throw error;
  } finally {
    reader.close();
  }
}

/** Only reads. Throws unless the file is empty, or ours and sound. */
function examine(db: SqliteConnection): 'empty' | 'ours' {
  return db.transaction('DEFERRED', () => {
    if (!hasTables(db)) {
      const isUsed =
        db.get('SELECT 1 FROM sqlite_master') || db.pragma('application_id') || db.pragma('user_version');
      if (isUsed) throw unusable(NOT_OURS);
      return 'empty';
    }
    readMeta(db);
    for (const table of TABLES) {
      if (db.pragma(`quick_check(${table})`) !== 'ok') throw new Error(`${table} is malformed`);
    }
    return 'ours';
  });
}
