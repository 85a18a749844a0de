// A release wakes only the next holder's process, through a file that it watches in `-wake`. A waiter also looks
// every 100 ms, or every 10 ms if it can get no watcher.
//
// A waiting process looks for deaths every 100 ms, and less often once more than 20 share the file. It acts only on
// proof. On Linux, where the tests run, `/proc` proves it for a zombie, a reused pid and a worker thread that ended.
// Elsewhere those three count as stopped.

import { resolve } from 'node:path';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { field, isRecord, optional, readOptions, record } from '../../../src/protocol/schema.ts';
import type { Backend } from '../backend.ts';
import { sqliteBackend } from './backend.ts';
import type { SqliteDatabase } from './connection.ts';
import { nodeDriver } from './driver.ts';
import { fileSource, handleSource, pathOf } from './source.ts';

export type SqliteOptions =
  | {
      /** A file on a local disk, made on first use. Needs `node:sqlite`, from Node 22.13. */
      path: string;
      database?: undefined;
    }
  | {
      /** An open better-sqlite3 or `node:sqlite` handle. Herdlock adds its tables, and never closes it. */
      database: SqliteDatabase;
      path?: undefined;
    };

const sqliteOptions = record({
  path: optional(
    field<string>(
      'the name of a file (for locks in memory, use memory())',
      (path) => typeof path === 'string' && path !== '' && path !== ':memory:' && !path.includes('\0'),
    ),
  ),
  database: optional(
    field<SqliteDatabase>(
      'an open better-sqlite3 or node:sqlite database',
      (handle) =>
        isRecord(handle) && typeof handle.prepare === 'function' && typeof handle.exec === 'function',
    ),
  ),
});

/** Locks in a SQLite file, with the service's rules. All processes of a host that use the file contend. */
export function sqlite(options: SqliteOptions): Backend {
  const { path, database } = readOptions(sqliteOptions, options);
  if (database && !path)
    return sqliteBackend(handleSource(database), pathOf(database) === null ? 'process' : 'host');
  if (database || !path) throw new LockError('invalid', 'sqlite() takes either { path } or { database }.');
  const driver = nodeDriver();
  if (driver) return sqliteBackend(fileSource(resolve(path), driver), 'host');
  throw new LockError(
    'invalid',
    'sqlite({ path }) needs node:sqlite, from Node 22.13. Upgrade, or pass a better-sqlite3 handle as { database }.',
  );
}
