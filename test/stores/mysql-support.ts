import { readFileSync } from 'node:fs';
import promises from 'mysql2/promise';
import { logName, writeEntry } from '../../sdk/backends/log/format.ts';
import { mysql } from '../../sdk/mysql.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { test as serverTest } from './server-test.ts';
import { MYSQL_FOLDER, PASSWORD, type Server } from './servers.ts';

export const isMariadb = !MYSQL_FOLDER;
export const FIRST_SCHEMA = readFileSync(new URL('mysql-schema-1.sql', import.meta.url), 'utf8').split('$$');

export const over = (pool) => mysql({ pool, timeoutMs: PATIENT_MS });

/** The URL of another database, and perhaps another user, on the same server. */
export function urlIn(server: Server, database: string, user = 'herdlock'): string {
  return Object.assign(new URL(server.url), { pathname: encodeURIComponent(database), username: user }).href;
}

/** `poolAt` gives a pool that ends with the test. `adminOf` gives a function that runs statements on one connection. */
export const test = serverTest.extend({
  poolAt: async ({ later }, use) =>
    use((uri: string, options = {}) => {
      const pool = promises.createPool({ uri, ...options });
      later(() => pool.end());
      return pool;
    }),
  adminOf: async ({ poolAt }, use) =>
    use((server: Server) => {
      const pool = poolAt(server.url, { connectionLimit: 1 });
      return async (...statements: string[]) => {
        let rows: unknown;
        for (const statement of statements) [rows] = await pool.query(statement);
        return rows;
      };
    }),
});

export function addUser(name: string, rights: string, limits = ''): string[] {
  return [`CREATE USER ${name} IDENTIFIED BY '${PASSWORD}' ${limits}`, `GRANT ${rights} TO ${name}`];
}

/** Adds an entry with no commands to a key's log, as a client of the first release does, and returns the log. */
export async function writeAsFirstRelease(pool, key: string): Promise<string[]> {
  const values = [logName(key), '0', writeEntry('first', 1, 0, []), '[]', '[]', '60000'];
  const [[, rows]] = await pool.execute('CALL herdlock_exchange_1(?, ?, ?, ?, ?, ?)', values);
  return rows.map(({ line }) => line);
}
