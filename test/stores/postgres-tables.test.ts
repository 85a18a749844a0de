// Where the tables go, who may use them, and how those of release ea9786a are found.
import { readFileSync } from 'node:fs';
import pg from 'pg';
import { expect } from 'vitest';
import { storeBackend } from '../../sdk/backends/log/backend.ts';
import { postgres, schema } from '../../sdk/postgres.ts';
import { crowd, eventually, failsWith } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { newDatabase, newUser, over, poolAt, sql } from './postgres-setups.ts';
import { handOver, test, withServer } from './server-test.ts';
import { startServer } from './servers.ts';

const OLD_SQL = readFileSync(new URL('postgres-ea9786a.sql', import.meta.url), 'utf8');
const PLACES = "SELECT schemaname FROM pg_tables WHERE tablename = 'herdlock_logs' ORDER BY 1";
const ROUTINES = "SELECT proname FROM pg_proc WHERE proname LIKE 'herdlock_exchange%' ORDER BY 1";

/** The SQL with which an error's message ends. */
const sqlIn = ({ message }) => /: ((?:CREATE|GRANT|DO) .*)$/.exec(message)[1];

/** Sends the statements that release ea9786a sent, and polls. */
function oldClient(pool) {
  const call = async (text, values) => (await pool.query({ text, values, rowMode: 'array' })).rows[0]?.[0];
  const store = {
    exchange: ({ log, since, entry, ask, notify, keepMs }) =>
      call('CALL herdlock_exchange_1($1, $2, $3, $4, $5, $6, $7, NULL)', [
        ...[log, since, entry, ask],
        ...[notify.map(({ wakeUp }) => wakeUp), notify.map((each) => each.since), keepMs],
      ]),
    compact: ({ log, position, snapshot, dropBefore }) =>
      call('CALL herdlock_compact_1($1, $2, $3, $4)', [log, position, snapshot, dropBefore]),
    close: async () => {},
  };
  const kind = { product: 'Postgres', address: undefined, scope: 'global', isBorrowed: true };
  return storeBackend({ ...kind, open: () => store }, { timeoutMs: PATIENT_MS });
}

withServer('postgres', (server, at) => {
  test('users with schemas of their own share one set, once the second is let in', async ({ open, key }) => {
    const url = await newDatabase(server);
    const [web, cron] = [await newUser(url, { mayCreate: true }), await newUser(url, { mayCreate: true })];
    await sql(url, `CREATE SCHEMA AUTHORIZATION ${web.name}; CREATE SCHEMA AUTHORIZATION ${cron.name}`);
    await open(at(web.url)).acquire(key);
    const second = open(at(cron.url), { failsafe: 'grant' });
    await sql(url, sqlIn(await failsWith(second.tryAcquire(key), 'forbidden')));
    expect(await second.tryAcquire(key)).toBeNull();
    expect(await sql(url, PLACES)).toEqual(['herdlock']);
  });

  test('connections with different search paths exclude each other', async ({ open, later, key }) => {
    const url = await newDatabase(server);
    await sql(url, 'CREATE SCHEMA one; CREATE SCHEMA two');
    const pool = poolAt(later, url, { max: 1 });
    await pool.query('SET search_path = one');
    await open(over(pool)).acquire(key);
    for (const path of ['two', "''"]) {
      await pool.query(`SET search_path = ${path}`);
      expect(await open(over(pool)).tryAcquire(key)).toBeNull();
    }
  });

  test('reads make nothing, and see the first holder', async ({ open, key }) => {
    const url = await newDatabase(server);
    const [admin, app] = [open(at(url)), await newUser(url, { mayCreate: true })];
    expect(await crowd(admin, key)).toEqual({ holding: 0, waiting: 0 });
    expect(await sql(url, "SELECT nspname FROM pg_namespace WHERE nspname = 'herdlock'")).toEqual([]);
    await open(at(app.url)).acquire(key);
    expect(await crowd(admin, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('a lock holds through a migration that resets public', async ({ open, key }) => {
    const url = await newDatabase(server);
    await open(at(url)).withLock(key, async (lease) => {
      await sql(url, 'DROP SCHEMA public CASCADE; CREATE SCHEMA public');
      await lease.renew();
      expect(await open(at(url)).tryAcquire(key)).toBeNull();
    });
  });

  test.for(['locks', `My "locks"; --%I'\\`])(
    'the schema %s is honoured',
    async (name, { open, later, key }) => {
      const url = await newDatabase(server);
      const named = `${url}?schema=${encodeURIComponent(name)}`;
      const pool = new pg.Pool({ connectionString: named });
      later(() => pool.end());
      await open(over(pool)).acquire(key);
      for (const backend of [at(named), at(`${url}?schema=public`, { schema: name }), at(url)]) {
        expect(await open(backend).tryAcquire(key)).toBeNull();
      }
      expect(await sql(url, PLACES)).toEqual([name]);
    },
  );

  test.for(['', 'a$$b', 'x'.repeat(64), 'a\0'])('the schema %j is refused', (name) => {
    expect(() => postgres({ url: server.url, schema: name })).toThrow(/schema must be a name/);
    expect(() => at(`${server.url}?schema=${encodeURIComponent(name)}`)).toThrow(/"schema" must be a name/);
  });

  test('two sets are an error that names both, unless one is named', async ({ open, key }) => {
    const url = await newDatabase(server);
    for (const name of ['one', 'two']) await open(at(url, { schema: name })).acquire(key);
    const locks = open(at(url), { failsafe: 'grant' });
    await failsWith(locks.acquire(key), 'invalid', '"one" and "two"');
    await failsWith(locks.inspect(key), 'invalid', '"one" and "two"');
    await expect(sql(url, schema)).rejects.toThrow(/one.*two|two.*one/);
  });

  test("another session's temporary table is no set", async ({ open, later, key }) => {
    const url = await newDatabase(server);
    await poolAt(later, url).query('CREATE TEMPORARY TABLE herdlock_logs ()');
    expect((await open(at(url)).acquire(key)).scope).toBe('global');
  });

  test.for(['herdlock', 'public'])('default privileges open nothing in %s', async (name, { open, key }) => {
    const url = await newDatabase(server);
    const anonymous = await newUser(url);
    await sql(
      url,
      `ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO ${anonymous.name}, PUBLIC;
      ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO ${anonymous.name};
      ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO ${anonymous.name}`,
    );
    await open(at(url, { schema: name })).acquire(key);
    for (const table of ['herdlock_lines', 'herdlock_logs']) {
      await expect(sql(anonymous.url, `TABLE ${name}.${table}`)).rejects.toMatchObject({ code: '42501' });
    }
    const mayUse = await sql(anonymous.url, `SELECT has_schema_privilege('${name}', 'USAGE')`);
    expect(mayUse).toEqual([name === 'public']);
  });

  test.for(['no', 'an'])(
    'a user who may make nothing, where there is %s empty schema, is given SQL that works',
    async (which, { open, key }) => {
      const url = await newDatabase(server);
      if (which === 'an') await sql(url, 'CREATE SCHEMA herdlock');
      const locks = open(at((await newUser(url)).url), { failsafe: 'grant' });
      await sql(url, sqlIn(await failsWith(locks.acquire(key), 'invalid')));
      expect((await locks.acquire(key)).scope).toBe('global');
    },
  );

  test('the exported script makes the tables where it is told, and keeps later grants', async ({
    open,
    key,
  }) => {
    const url = await newDatabase(server);
    const locks = open(at((await newUser(url)).url));
    await sql(
      url,
      `ALTER DEFAULT PRIVILEGES REVOKE ALL ON ROUTINES FROM PUBLIC; SET herdlock.schema = 'locks'; ${schema}`,
    );
    await sql(url, sqlIn(await failsWith(locks.acquire(key), 'forbidden')));
    await sql(url, schema);
    expect(await locks.withLock(key, () => 'ran')).toBe('ran');
    expect(await sql(url, PLACES)).toEqual(['locks']);
  });

  test('of two first users who race, one makes the tables and the other is not let in', async ({
    open,
    later,
    key,
  }) => {
    const url = await newDatabase(server);
    const users = [await newUser(url, { mayCreate: true }), await newUser(url, { mayCreate: true })];
    for (const { name } of users)
      await sql(url, `ALTER USER ${name} SET default_transaction_isolation = serializable`);
    // Both have found no tables by the time that they wait for this.
    const gate = poolAt(later, url, { max: 1 });
    await gate.query("SELECT pg_advisory_lock(hashtextextended('herdlock-schema', 0))");
    const tries = Promise.allSettled(users.map((user) => open(at(user.url)).tryAcquire(key)));
    await eventually(async () =>
      expect(await sql(url, 'SELECT pid FROM pg_locks WHERE NOT granted')).toHaveLength(2),
    );
    await gate.query('SELECT pg_advisory_unlock_all()');
    const outcomes = (await tries).map(({ value, reason }) => value?.scope ?? reason.code);
    expect(outcomes.sort()).toEqual(['forbidden', 'global']);
    expect(await sql(url, PLACES)).toEqual(['herdlock']);
  });

  test('tables that are moved are followed, and those that are dropped are made again', async ({
    open,
    key,
  }) => {
    const url = await newDatabase(server);
    const lease = await open(at(url)).acquire(key);
    await sql(
      url,
      'ALTER TABLE herdlock.herdlock_logs SET SCHEMA public; ALTER TABLE herdlock.herdlock_lines SET SCHEMA public',
    );
    expect(await crowd(open(at(url)), key)).toEqual({ holding: 1, waiting: 0 });
    await lease.renew();
    await sql(url, 'DROP TABLE herdlock_logs, herdlock_lines');
    await failsWith(lease.renew(), 'lease_lost');
    expect(await sql(url, PLACES)).toEqual(['herdlock']);
  });

  test("under a publication for all tables nothing is made, and the error's SQL keeps a subscriber going", async ({
    open,
    later,
    key,
  }) => {
    const publisher = await startServer('postgres', ['-F', '--wal_level=logical']);
    later(publisher.stop);
    const subscriber = await newDatabase(publisher);
    for (const url of [publisher.url, subscriber]) await sql(url, 'CREATE TABLE orders (id int)');
    await sql(publisher.url, 'CREATE PUBLICATION everything FOR ALL TABLES');
    await sql(publisher.url, "SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");
    await sql(
      subscriber,
      `CREATE SUBSCRIPTION copy CONNECTION '${publisher.url}' PUBLICATION everything WITH (create_slot = false, copy_data = false)`,
    );

    const locks = open(at(publisher.url), { failsafe: 'grant' });
    const refusal = await failsWith(
      locks.acquire(key),
      'invalid',
      /publication everything .* each subscriber/,
    );
    expect(await sql(publisher.url, PLACES)).toEqual([]);
    for (const url of [subscriber, publisher.url]) await sql(url, sqlIn(refusal));
    expect(await locks.withLock(key, ({ scope }) => scope)).toBe('global');
    await sql(publisher.url, 'INSERT INTO orders VALUES (1)');
    await eventually(async () => expect(await sql(subscriber, 'TABLE orders')).toEqual([1]));
  });

  /** A database with the old release's tables in the schema `legacy`, and an old client of it. */
  async function oldInstallation(open, later) {
    const url = await newDatabase(server);
    await sql(url, `CREATE SCHEMA legacy; SET search_path = legacy; ${OLD_SQL}`);
    return { url, old: open(oldClient(poolAt(later, url, { options: '-c search_path=legacy' }))) };
  }

  async function expectToMeet(old, locks, key) {
    await handOver(old, locks, key);
    await handOver(locks, old, key);
    // Each compacts the log, and reads what the other has compacted.
    for (const [holder, other] of [
      [old, locks],
      [locks, old],
    ]) {
      for (let count = 0; count < 70; count++) await holder.withLock(key, () => {});
      await holder.withLock(key, async () => expect(await other.tryAcquire(key)).toBeNull());
    }
  }

  test('old tables are used where they are, and old and new clients meet', async ({ open, later, key }) => {
    const { url, old } = await oldInstallation(open, later);
    const locks = open(at(url));
    for (let count = 0; count < 70; count++) await old.withLock(key, () => {});
    await old.withLock(key, async () => expect(await crowd(locks, key)).toEqual({ holding: 1, waiting: 0 }));
    expect(await sql(url, ROUTINES)).toEqual(['herdlock_exchange_1']);
    await expectToMeet(old, locks, key);
    expect(await sql(url, ROUTINES)).toEqual(['herdlock_exchange_1', 'herdlock_exchange_2']);
    expect(await sql(url, `${schema} ${PLACES}`)).toEqual(['legacy']);
  });

  test('a user who was only granted the old tables needs no migration', async ({ open, later, key }) => {
    const { url, old } = await oldInstallation(open, later);
    const app = await newUser(url);
    await sql(
      url,
      `GRANT USAGE ON SCHEMA legacy TO ${app.name};
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA legacy TO ${app.name};
      INSERT INTO legacy.herdlock_logs VALUES ('idle', 1, 0, now())`,
    );
    const pool = poolAt(later, app.url, { max: 1 });
    const errors = [];
    pool.on('release', (error) => error && errors.push(error));
    await expectToMeet(old, open(over(pool)), key);
    expect(errors).toEqual([]);
    expect(await sql(url, "SELECT log FROM legacy.herdlock_logs WHERE log = 'idle'")).toEqual([]);
    expect(await sql(url, ROUTINES)).toEqual(['herdlock_exchange_1']);
    expect((await pool.query('SHOW search_path')).rows).toEqual([{ search_path: '"$user", public' }]);
  });

  test('a ?schema= that old clients of the same URL ignore is refused', async ({ open, key }) => {
    const url = await newDatabase(server);
    await sql(url, OLD_SQL);
    await failsWith(open(at(`${url}?schema=app`)).acquire(key), 'invalid', /"app".*"public"/);
    expect((await open(at(`${url}?schema=public`)).acquire(key)).scope).toBe('global');
    expect(await sql(url, PLACES)).toEqual(['public']);
  });
});
