import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { afterAll } from 'vitest';
import { test as lockTest } from '../support/lock-test.ts';

const root = realpathSync(mkdtempSync(join(tmpdir(), 'herdlock-sqlite-')));
afterAll(() => rmSync(root, { recursive: true, force: true }));

/** A test with an empty `folder`, and the `path` of a file in it that is not there yet. */
export const test = lockTest.extend<{ folder: string; path: string }>({
  folder: async ({ task: _ }, use) => use(mkdtempSync(join(root, 'test-'))),
  path: async ({ folder }, use) => use(join(folder, 'locks.db')),
});

/** The start of a script for `launch`: `locks` is a client of the file `input.path`. */
export const OPEN = `
  const { sqlite } = await importSdk('sqlite.ts');
  const locks = createLocks({ backend: sqlite({ path: input.path }) });
`;

export function withDatabase<T>(path: string, use: (database: DatabaseSync) => T) {
  const database = new DatabaseSync(path, { timeout: 20_000 });
  try {
    return use(database);
  } finally {
    database.close();
  }
}

export function rowsIn(path: string, table: string) {
  return withDatabase(path, (db) => db.prepare(`SELECT count(*) AS n FROM herdlock_${table}`).get().n);
}
