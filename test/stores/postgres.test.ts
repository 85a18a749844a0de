import { spawn } from 'node:child_process';
import { once } from 'node:events';
import pg from 'pg';
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { Connections } from '../../sdk/backends/log/postgres/connections.ts';
import { PostgresStore } from '../../sdk/backends/log/postgres/postgres-store.ts';
import { eventually, failsWith } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { newDatabase, newUser, over, poolAt, program, sql, toolEnvironment } from './postgres-setups.ts';
import { HOUR_MS, handOver, handOverAndClose, test, withServer } from './server-test.ts';
import { startServer } from './servers.ts';

withServer('postgres', (server, at) => {
  const poolFor = (later, options = {}) => poolAt(later, server.url, options);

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

  test('a database that does not exist is no outage', async ({ open, key }) => {
    await failsWith(open(at(`${server.url}x`), { failsafe: 'grant' }).acquire(key), 'invalid', 'postgresx');
  });

  test.for([
    ['that fill several notifications', Array(90).fill(200), true],
    ['unless one is too long for a notification', [3000, 3000, 9000, 10], false],
    ['unless there are too many', Array(30).fill(3000), false],
  ])('a notification carries whole entries %s', async ([, sizes, areCarried], { later, key }) => {
    const pool = poolFor(later);
    const store = new PostgresStore(
      new Connections({ main: pool, listen: pool, own: [] }, PATIENT_MS),
      undefined,
      () => {},
    );
    const [wakeUp, log, parts] = [`wake-up-${sizes.length}`, logName(key), []];
    const ended = Promise.withResolvers();
    const notified = (name, entries) => (name === log ? parts.push(entries) : ended.resolve());
    later((await store.openWakeUp(wakeUp, { notified, closed() {} })).close);

    const read = { log, since: 0, entry: null, ask: [], notify: [], keepMs: 0 };
    for (const size of sizes) await store.exchange({ ...read, entry: `"${'a'.repeat(size)}"` });
    const notify = [{ wakeUp, since: 0 }];
    const entries = (await store.exchange({ ...read, notify })).split('\n').slice(1);
    await store.exchange({ ...read, notify, log: logName('the end') });
    await ended.promise;
    // An empty notification makes the client read the log.
    expect(parts.flatMap((part) => part.split('\n').slice(1))).toEqual(areCarried ? entries : []);
    expect(parts.length > 1).toBe(areCarried);
  });

  test('a log stays short, and is swept once it is idle', async ({ open, later, key }) => {
    const pool = poolFor(later);
    const count = async (table, name) =>
      (await pool.query(`SELECT FROM herdlock.${table} WHERE log = $1`, [logName(name)])).rowCount;
    const locks = open(at());
    await locks.acquire(`${key}-held`);
    for (let cycles = 0; cycles < 200; cycles++) await locks.withLock(key, () => {});
    await eventually(async () => expect(await count('herdlock_lines', key)).toBeLessThan(250));
    await pool.query('UPDATE herdlock.herdlock_logs SET keep_until = now() WHERE log = $1', [logName(key)]);
    await open(at()).withLock(`${key}-other`, () => {});
    await eventually(async () => expect(await count('herdlock_logs', key)).toBe(0));
    expect([await count('herdlock_lines', key), await count('herdlock_lines', `${key}-held`)]).toEqual([
      0, 1,
    ]);
  });

  test("an exhausted pool's hooks also set up the connection outside it", async ({ open, later, key }) => {
    const url = await newDatabase(server);
    const [owner, login] = [await newUser(url, { mayCreate: true }), await newUser(url)];
    await sql(url, `ALTER ROLE ${login.name} NOINHERIT; GRANT ${owner.name} TO ${login.name}`);
    await open(at(owner.url)).acquire(key);
    const choose = (client) => client.query(`SET ROLE ${owner.name}`);
    for (const pool of [
      poolAt(later, login.url, { max: 1 }).on('connect', choose),
      poolAt(later, login.url, { max: 1, onConnect: choose }),
    ]) {
      const taken = await pool.connect();
      later(() => taken.release());
      expect(await open(over(pool)).tryAcquire(key)).toBeNull();
    }
  });

  // Drivers before the method `getTransactionStatus` do not say whether a connection is in a transaction.
  class OlderClient extends pg.Client {
    getTransactionStatus = undefined;
  }

  test.for([
    ['a first use', pg.Client, false],
    ['a later use', pg.Client, true],
    ['a first use of an older driver', OlderClient, false],
    ['a later use of an older driver', OlderClient, true],
  ])(
    '%s leaves an open transaction as it is, and is refused',
    async ([, Client, isLater], { open, later, key }) => {
      const url = await newDatabase(server);
      const pool = poolAt(later, url, { Client, max: 1 });
      const locks = open(over(pool), { failsafe: 'grant' });
      await pool.query('CREATE TABLE orders (id int)');
      if (isLater) await locks.withLock(key, () => {});
      await pool.query('BEGIN');
      await pool.query('INSERT INTO orders VALUES (1)');
      await failsWith(locks.tryAcquire(key), 'invalid', 'inside a transaction');
      await failsWith(locks.inspect(key), 'invalid', 'inside a transaction');
      expect(await sql(url, 'SELECT id FROM orders')).toEqual([]);
      expect((await pool.query('COMMIT')).command).toBe('COMMIT');
      expect(await sql(url, 'SELECT id FROM orders')).toEqual([1]);
      expect((await locks.acquire(key)).scope).toBe('global');
    },
  );

  test('a connection that was given back during its ROLLBACK is not refused', async ({
    open,
    later,
    key,
  }) => {
    const pool = poolFor(later, { max: 1 });
    const client = await pool.connect();
    await client.query('BEGIN');
    const ending = client.query('SELECT pg_sleep(0.2); ROLLBACK');
    client.release();
    expect((await open(over(pool)).inspect(key)).holders).toEqual([]);
    await ending;
  });

  test('a pool whose connect takes no callback gets its connections back', async ({ open, later, key }) => {
    const pool = poolAt(later, server.url);
    const connect = pool.connect.bind(pool);
    pool.connect = async () => await connect();
    await handOverAndClose(open(over(pool)), open(at()), key);
    expect(pool.idleCount).toBe(pool.totalCount);
  });

  test('a cycle on a borrowed pool is two statements', async ({ open, later, key }) => {
    const sent = [];
    class Counting extends OlderClient {
      query(config) {
        sent.push(config.text);
        return super.query(config);
      }
    }
    const locks = open(over(poolFor(later, { Client: Counting, max: 1 })));
    await locks.withLock(key, () => {});
    await eventually(() => expect(sent.join()).toContain('sweep'));
    sent.length = 0;
    await locks.withLock(key, () => {});
    expect(sent).toEqual(Array(2).fill(expect.stringContaining('herdlock_exchange')));
  });

  test.for(['url', 'pool'])(
    'a holder with a %s renews although the server has no room for a connection',
    async (source, { open, later, key }) => {
      const small = await startServer('postgres', ['-F', '-N', '8', '--max_wal_senders=0']);
      later(small.stop);
      const url = `${small.url}?application_name=holder`;
      const pool = poolAt(later, url).on('error', () => {});
      const lease = await open(source === 'url' ? at(url) : over(pool)).acquire(key);
      const others = poolAt(later, small.url, { max: 20 });
      const admin = await others.connect();
      later(() => admin.release());
      // Only the wake-up connection is left, as when a pool has let its idle connections go.
      const pooled = `FROM pg_stat_activity WHERE application_name = 'holder'
        AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')`;
      await eventually(async () =>
        expect((await admin.query(`SELECT pg_terminate_backend(pid) ${pooled}`)).rowCount).toBe(0),
      );
      const fill = async () => {
        for (;;) {
          const client = await others.connect();
          later(() => client.release());
        }
      };
      await expect(fill()).rejects.toMatchObject({ code: '53300' });
      await lease.renew();
      expect(await lease.release()).toBe(true);
    },
  );

  test('a server that has no room for a newcomer is busy, which is no outage', async ({ open, key }) => {
    const url = await newDatabase(server);
    const user = await newUser(url);
    await sql(url, `ALTER USER ${user.name} CONNECTION LIMIT 0`);
    const locks = open(at(user.url), { failsafe: 'grant' });
    await failsWith(locks.tryAcquire(key), 'queue_full', 'too many connections');
  });

  test('a dump that is under way costs no lease, and its copy has the locks', async ({
    open,
    later,
    key,
  }) => {
    const [url, copy] = [await newDatabase(server), await newDatabase(server)];
    const [locks, rival] = [open(at(url)), open(at(url))];
    const lease = await locks.acquire(key);
    await sql(url, "CREATE TABLE orders AS SELECT repeat('x', 100) FROM generate_series(1, 20000)");
    // Nothing reads its output yet, so it stops with its locks taken.
    const dump = spawn(program('pg_dump'), [url], { env: toolEnvironment() });
    later(() => dump.kill());
    await once(dump.stdout, 'readable');
    const locked = "SELECT count(*)::int FROM pg_locks WHERE relation = 'herdlock.herdlock_lines'::regclass";
    await lease.renew();
    await handOver(locks, rival, `${key}-other`);
    expect([await sql(url, locked), dump.exitCode]).toEqual([[1], null]);

    const restore = spawn(program('psql'), ['-q', '-v', 'ON_ERROR_STOP=1', copy], { env: toolEnvironment() });
    dump.stdout.pipe(restore.stdin);
    expect(await once(restore, 'exit')).toEqual([0, null]);
    expect(await open(at(copy)).tryAcquire(key)).toBeNull();
  });

  test('no table is scanned, though the statistics were taken while it was small', async ({ open, key }) => {
    const url = await newDatabase(server);
    const scans = async () => {
      // A process has written out its counts by the time that it is gone.
      const others =
        'SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()';
      await eventually(async () => expect(await sql(url, others)).toEqual([]));
      return sql(
        url,
        "SELECT seq_scan::int FROM pg_stat_user_tables WHERE schemaname = 'herdlock' ORDER BY relname",
      );
    };
    const first = open(at(url));
    await first.withLock(key, () => {});
    await first.close();
    await sql(url, 'ANALYZE');
    const before = await scans();
    const locks = open(at(url));
    // This is enough for a compaction.
    for (let count = 0; count < 150; count++)
      await locks.withLock(`${key}${count % 10 && count % 2}`, () => {});
    await handOverAndClose(locks, open(at(url)), key);
    expect(before).toHaveLength(2);
    expect(await scans()).toEqual(before);
  });

  test('after the clock was an hour ahead, a lease lasts its own TTL and fences rise', async ({
    open,
    key,
  }) => {
    const first = open(at());
    const fence = await first.withLock(key, (lease) => lease.fence);
    await first.close();
    const hour = HOUR_MS * 1000;
    const ours = `WHERE log = '${logName(key)}'`;
    await sql(
      server.url,
      `UPDATE herdlock.herdlock_logs SET last_at = last_at + ${hour} ${ours};
      UPDATE herdlock.herdlock_lines SET at = at + ${hour}, line = format('[%s,%s,%s', at + ${hour},
        coalesce(nullif((line::json->>1)::bigint, 0) + ${hour}, 0), substring(line FROM '^[^,]*,[^,]*,(.*)')) ${ours}`,
    );
    const abandoned = await open(at()).acquire(key, { ttlMs: 1000, autoRenew: false });
    const next = await open(at()).acquire(key, { waitMs: 25_000 });
    expect(abandoned.fence).toBeGreaterThan(fence + hour / 2);
    expect(next.fence).toBeGreaterThan(abandoned.fence);
    const isKept = `SELECT keep_until > to_timestamp(last_at / 1e6) + interval '1 hour' FROM herdlock.herdlock_logs ${ours}`;
    expect(await sql(server.url, isKept)).toEqual([true]);
  });
});
