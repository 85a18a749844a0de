import pg from 'pg';
import { expect } from 'vitest';
import { PostgresStore } from '../../sdk/backends/store/postgres/postgres-store.ts';
import { logName } from '../../sdk/backends/store/session.ts';
import { postgres, schema } from '../../sdk/postgres.ts';
import { abortOf, eventually, failsWith } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { handOverAndClose, test, withServer } from './server-test.ts';
import { PASSWORD, startPooler } from './servers.ts';

withServer('postgres', (server, at) => {
  function poolFor(later, options = {}, url = server.url) {
    const { hostname: host, port, username: user, pathname } = new URL(url);
    const pool = new pg.Pool({
      host,
      port,
      user,
      password: PASSWORD,
      database: pathname.slice(1),
      ...options,
    });
    later(() => pool.end());
    return pool;
  }
  const over = (pool) => postgres({ pool, timeoutMs: PATIENT_MS });

  test('a pool of one connection is enough, even while the application holds it, and is left open', async ({
    open,
    later,
    key,
  }) => {
    const pool = poolFor(later, { max: 1 });
    const taken = await pool.connect();
    await handOverAndClose(open(over(pool)), open(over(pool)), key);
    taken.release();
    expect((await pool.query('SELECT 1 AS one')).rows).toEqual([{ one: 1 }]);
  });

  test('an exhausted pool whose hook sets the search path still excludes', async ({ open, later, key }) => {
    await poolFor(later).query('CREATE SCHEMA tenant');
    const choose = (client) => client.query('SET search_path = tenant');
    const pools = [
      poolFor(later, { max: 1 }).on('connect', choose),
      poolFor(later, { max: 1, onConnect: choose }),
    ];
    await open(over(poolFor(later, { options: '-c search_path=tenant' }))).acquire(key);
    for (const pool of pools) {
      const taken = await pool.connect();
      later(() => taken.release());
      expect(await open(over(pool)).tryAcquire(key)).toBeNull();
    }
  });

  test('contenders whose default level is serializable do not fail', async ({ open, later, key }) => {
    const pool = poolFor(later, { options: '-c default_transaction_isolation=serializable' });
    const errors = [];
    pool.on('release', (error) => error && errors.push(error));
    await open(at()).inspect(key);
    const cycles = async (locks) => {
      for (let count = 0; count < 15; count++) await locks.withLock(key, () => {});
    };
    await Promise.all([1, 2, 3, 4].map(() => cycles(open(over(pool)))));
    expect(errors).toEqual([]);
  });

  test('a grant is committed, though a pooled connection was left inside a transaction', async ({
    open,
    later,
    key,
  }) => {
    const pool = poolFor(later, { max: 1 });
    await pool.query('BEGIN');
    await open(over(pool)).acquire(key);
    expect(await open(at()).tryAcquire(key)).toBeNull();
  });

  test('a user who may not make tables is told what to run, and works once that is run', async ({
    open,
    later,
    key,
  }) => {
    await poolFor(later).query('CREATE DATABASE migrated');
    const ownerUrl = server.url.replace(/postgres$/, 'migrated');
    const owner = poolFor(later, {}, ownerUrl);
    await owner.query(`CREATE USER app PASSWORD '${PASSWORD}'`);
    const locks = open(at(ownerUrl.replace('herdlock:', 'app:')));
    await failsWith(locks.acquire(key), 'invalid', /run "schema", from herdlock\/postgres/);
    await owner.query(
      `${schema} ${schema} GRANT SELECT, INSERT, UPDATE, DELETE ON herdlock_logs, herdlock_lines TO app`,
    );
    expect(await locks.withLock(key, () => 'ran')).toBe('ran');
  });

  test('a database that does not exist is no outage', async ({ open, key }) => {
    await failsWith(open(at(`${server.url}x`), { failsafe: 'grant' }).acquire(key), 'invalid', 'postgresx');
  });

  test.for([
    ['that fill several notifications', Array(90).fill(200), true],
    ['unless one is too long for a notification', [3000, 3000, 9000, 10], false],
    ['unless there are too many', Array(30).fill(3000), false],
  ])('a ring carries whole lines %s', async ([, sizes, areCarried], { later, key }) => {
    const pool = poolFor(later);
    const store = new PostgresStore({ main: pool, listen: pool, own: [] }, PATIENT_MS);
    const [bell, log, parts] = [`bell-${sizes.length}`, logName(key), []];
    const ended = Promise.withResolvers();
    const rang = (name, lines) => (name === log ? parts.push(lines) : ended.resolve());
    later((await store.openBell(bell, { rang, closed() {} })).close);

    const read = { log, since: 0, entry: null, ask: [], ring: [], keepMs: 0 };
    for (const size of sizes) await store.exchange({ ...read, entry: `"${'a'.repeat(size)}"` });
    const ring = [{ bell, since: 0 }];
    const lines = (await store.exchange({ ...read, ring })).split('\n').slice(1);
    await store.exchange({ ...read, ring, log: logName('the end') });
    await ended.promise;
    // An empty ring makes the client read the log.
    expect(parts.flatMap((part) => part.split('\n').slice(1))).toEqual(areCarried ? lines : []);
    expect(parts.length > 1).toBe(areCarried);
  });

  test('a log stays short, and is swept once it is idle', async ({ open, later, key }) => {
    const pool = poolFor(later);
    const count = async (table, name) =>
      (await pool.query(`SELECT FROM ${table} WHERE log = $1`, [logName(name)])).rowCount;
    const locks = open(at());
    await locks.acquire(`${key}-held`);
    for (let cycles = 0; cycles < 200; cycles++) await locks.withLock(key, () => {});
    await eventually(async () => expect(await count('herdlock_lines', key)).toBeLessThan(250));
    await pool.query('UPDATE herdlock_logs SET keep_until = now() WHERE log = $1', [logName(key)]);
    await open(at()).withLock(`${key}-other`, () => {});
    await eventually(async () => expect(await count('herdlock_logs', key)).toBe(0));
    expect([await count('herdlock_lines', key), await count('herdlock_lines', `${key}-held`)]).toEqual([
      0, 1,
    ]);
  });

  test('behind a pooler, a direct listen brings the bell back', async ({ open, later, key }) => {
    const pooler = await startPooler(server);
    later(pooler.stop);
    const lease = await open(at(pooler.url, { listen: server.url })).acquire(key);
    await open(at(pooler.url)).forceRelease(key);
    expect(await abortOf(lease)).toMatchObject({ code: 'lease_lost' });
    await failsWith(open(at(pooler.url.replace(PASSWORD, 'mistaken'))).acquire(key), 'unauthorized');
    await failsWith(open(at(`${pooler.url}x`)).acquire(key), 'invalid', 'postgresx');
  });
});
