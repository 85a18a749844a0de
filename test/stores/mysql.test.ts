import callbacks from 'mysql2';
import promises from 'mysql2/promise';
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { schema } from '../../sdk/mysql.ts';
import { abortOf, eventually, failsWith } from '../support/lock-checks.ts';
import { over, urlIn } from './mysql-support.ts';
import { handOverAndClose, test, withServer } from './server-test.ts';
import { PASSWORD } from './servers.ts';

withServer('mysql', (server, at) => {
  function poolFor(later, options = {}) {
    const pool = promises.createPool({ uri: server.url, ...options });
    later(() => pool.end());
    return pool;
  }

  test('a pool of one connection is enough, even while the application holds it, and is left open', async ({
    open,
    later,
    key,
  }) => {
    const pool = poolFor(later, { connectionLimit: 1 });
    const taken = await pool.getConnection();
    await handOverAndClose(open(over(pool)), open(over(pool)), key);
    taken.release();
    expect((await pool.query('SELECT 1 AS one'))[0]).toEqual([{ one: 1 }]);
  });

  test('an exhausted pool whose hook chooses the database still excludes', async ({ open, later, key }) => {
    await poolFor(later).query('CREATE DATABASE tenant');
    const pool = poolFor(later, { connectionLimit: 1 });
    pool.on('connection', (each) => each.query('USE tenant'));
    await open(at(urlIn(server, 'tenant'))).acquire(key);
    const taken = await pool.getConnection();
    later(() => taken.release());
    expect(await open(over(pool)).tryAcquire(key)).toBeNull();
  });

  test("a callback pool works, whatever its settings and its sessions' modes", async ({
    open,
    later,
    key,
  }) => {
    const pool = callbacks.createPool({
      uri: server.url,
      nestTables: true,
      namedPlaceholders: true,
      typeCast: false,
    });
    later(() => pool.promise().end());
    pool.on('connection', (each) => each.query("SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI', autocommit = 0"));
    const owner = `it's \\ "é"`;
    const lease = await open(over(pool)).acquire(key, { owner });
    const rival = open(at());
    expect((await rival.inspect(key)).holders).toMatchObject([{ owner }]);
    await rival.forceRelease(key);
    await abortOf(lease);
  });

  test('a user who may not make tables is told what to run, and shares locks with another user', async ({
    open,
    later,
    key,
  }) => {
    const admin = poolFor(later);
    await admin.query('CREATE DATABASE migrated');
    await admin.query(`CREATE USER app IDENTIFIED BY '${PASSWORD}'`);
    await admin.query(`GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON migrated.* TO app`);
    const ownerUrl = urlIn(server, 'migrated');
    const locks = open(at(ownerUrl.replace('herdlock:', 'app:')));
    await failsWith(locks.acquire(key), 'invalid', /run "schema", from herdlock\/mysql/);
    const owner = poolFor(later, { uri: ownerUrl });
    for (const statement of schema) await owner.query(statement);
    const lease = await open(at(ownerUrl)).acquire(key);
    expect(await locks.forceRelease(key)).toBe(1);
    await abortOf(lease);
  });

  test('a reader does not see an entry until its commit has returned', async ({ open, later, key }) => {
    const pool = poolFor(later, { connectionLimit: 1 });
    await open(at()).acquire(key);
    // The writer holds this lock while it waits for the disk.
    await pool.query('SELECT GET_LOCK(CONCAT(log, at), 0) FROM app_herdlock.herdlock_lines WHERE log = ?', [
      logName(key),
    ]);
    const reader = open(at());
    expect((await reader.inspect(key)).holders).toEqual([]);
    await pool.query('DO RELEASE_ALL_LOCKS()');
    expect((await reader.inspect(key)).holders).toHaveLength(1);
  });

  test('a log stays short, and is swept once it is idle', async ({ open, later, key }) => {
    const pool = poolFor(later);
    const count = async (table, name) =>
      (await pool.query(`SELECT 1 FROM app_herdlock.${table} WHERE log = ?`, [logName(name)]))[0].length;
    const locks = open(at());
    await locks.acquire(`${key}-held`);
    for (let cycles = 0; cycles < 200; cycles++) await locks.withLock(key, () => {});
    await eventually(async () => expect(await count('herdlock_lines', key)).toBeLessThan(250));
    await pool.query('UPDATE app_herdlock.herdlock_logs SET keep_until = 0 WHERE log = ?', [logName(key)]);
    await open(at()).withLock(`${key}-other`, () => {});
    await eventually(async () => expect(await count('herdlock_logs', key)).toBe(0));
    expect([await count('herdlock_lines', key), await count('herdlock_lines', `${key}-held`)]).toEqual([
      0, 1,
    ]);
  });
});
