// Where the tables go, who may make them, and what else happens to the database that they are in.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { schema } from '../../sdk/mysql.ts';
import { crowd, eventually, failsWith, NOBODY } from '../support/lock-checks.ts';
import { addUser, FIRST_SCHEMA, isMariadb, over, test, urlIn, writeAsFirstRelease } from './mysql-support.ts';
import { handOver, withServer } from './server-test.ts';
import { MYSQL_FOLDER, PASSWORD, spawnOptions } from './servers.ts';

const TOOLS = fileURLToPath(new URL('../../.tools/databases', import.meta.url));
const DATA_RIGHTS = 'SELECT, INSERT, UPDATE, DELETE';

withServer('mysql', (server, at) => {
  const atDatabase = (database, user) => at(urlIn(server, database, user));
  const placesOf = async (admin, database) =>
    (
      await admin(`SELECT TABLE_SCHEMA AS name FROM information_schema.TABLES
        WHERE TABLE_NAME = 'herdlock_logs' AND TABLE_SCHEMA LIKE '${database}%'`)
    ).map(({ name }) => name);
  const firstRelease = (database) => [`CREATE DATABASE ${database}`, `USE ${database}`, ...FIRST_SCHEMA];

  function reporting(open, backend) {
    const reports = [];
    const onEvent = (event) => event.type === 'degraded' && reports.push(event.error.message);
    return [open(backend, { onEvent }), reports];
  }

  test('a pooled connection that has moved to another database still excludes', async ({
    open,
    poolAt,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE elsewhere');
    await open(at()).acquire(key);
    const pool = poolAt(server.url, { connectionLimit: 1 });
    await pool.query('USE elsewhere');
    expect(await open(over(pool)).tryAcquire(key)).toBeNull();
    expect((await pool.query('SELECT DATABASE() AS name'))[0]).toEqual([{ name: 'elsewhere' }]);
    expect(await placesOf(admin, 'elsewhere')).toEqual([]);
  });

  test('a pool with no database is refused', async ({ open, poolAt, key }) => {
    const locks = open(over(poolAt(urlIn(server, ''))), { failsafe: 'grant' });
    await failsWith(locks.acquire(key), 'invalid', 'names no database');
  });

  test.for(["a`b?c :d'e", 'é'.repeat(50), 'x'.repeat(64)])(
    'a database may be named %s',
    async (name, { open, poolAt, key }) => {
      await poolAt(server.url).query('CREATE DATABASE ??', [name]);
      await handOver(
        open(atDatabase(name)),
        open(over(poolAt(urlIn(server, name), { namedPlaceholders: true }))),
        key,
      );
    },
  );

  test('a read makes nothing', async ({ open, adminOf, key }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE unused', ...addUser('later', 'ALL ON unused.*'));
    const reader = open(atDatabase('unused'));
    expect(await crowd(reader, key)).toEqual(NOBODY);
    expect(await placesOf(admin, 'unused')).toEqual([]);
    expect(await admin("SHOW PROCEDURE STATUS WHERE Db = 'unused'")).toEqual([]);
    await open(atDatabase('unused', 'later')).acquire(key);
    expect(await crowd(reader, key)).toEqual({ holding: 1, waiting: 0 });
  });

  test('a read of a database that does not exist is refused', async ({ open, key }) => {
    await failsWith(open(atDatabase('misspelt')).inspect(key), 'invalid', 'misspelt');
  });

  test.for([
    ['confined', []],
    ['creator', ['GRANT CREATE ON *.* TO creator']],
  ])(
    'a user (%s) who may use no other database gets the tables in its own, and others find them',
    async ([name, more], { open, adminOf, key }) => {
      const admin = adminOf(server);
      await admin(`CREATE DATABASE ${name}`, ...addUser(name, `ALL ON ${name}.*`), ...more);
      const [locks, reports] = reporting(open, atDatabase(name, name));
      await locks.acquire(key);
      expect(await open(atDatabase(name)).tryAcquire(key)).toBeNull();
      expect(await placesOf(admin, name)).toContain(name);
      expect(reports).toEqual([expect.stringContaining('--single-transaction')]);
    },
  );

  test('a user who may not reach the tables is told what to grant, and makes no others', async ({
    open,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE second', ...addUser('second', 'ALL ON second.*'));
    await open(atDatabase('second')).acquire(key);
    await failsWith(open(atDatabase('second', 'second')).tryAcquire(key), 'forbidden', '_herdlock');
    await admin(`GRANT ${DATA_RIGHTS} ON second_herdlock.* TO second`);
    expect(await open(atDatabase('second', 'second')).tryAcquire(key)).toBeNull();
    expect(await placesOf(admin, 'second')).toEqual(['second_herdlock']);
  });

  test('users with different rights who install at the same moment get one set of locks', async ({
    open,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin(`CREATE USER racer IDENTIFIED BY '${PASSWORD}'`);
    for (let round = 0; round < 4; round++) {
      const name = `race${round}`;
      await admin(
        `CREATE DATABASE ${name}`,
        `GRANT ALL ON ${name}.* TO racer`,
        `GRANT ${DATA_RIGHTS} ON ${name}_herdlock.* TO racer`,
      );
      const leases = await Promise.all(
        ['racer', 'herdlock', 'racer'].map((user) => open(atDatabase(name, user)).tryAcquire(key)),
      );
      expect(leases.filter(Boolean)).toHaveLength(1);
    }
  });

  test('the locks outlive the user who made the procedures', async ({ open, adminOf, key }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE orphan', ...addUser('departed', 'ALL ON `orphan%`.*'));
    await open(atDatabase('orphan', 'departed')).withLock(key, () => {});
    await admin('DROP USER departed');
    await handOver(open(atDatabase('orphan')), open(atDatabase('orphan')), key);
  });

  test('a migration that makes its database afresh keeps the lock that it runs under', async ({
    open,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE afresh');
    const lease = await open(atDatabase('afresh')).acquire(key);
    await admin('DROP DATABASE afresh', 'CREATE DATABASE afresh');
    await lease.renew();
    expect(await open(atDatabase('afresh')).tryAcquire(key)).toBeNull();
  });

  test("the first release's tables are used where they are, and its clients see the same log", async ({
    open,
    poolAt,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin(...firstRelease('upgraded'));
    const old = poolAt(urlIn(server, 'upgraded'));
    await writeAsFirstRelease(old, key);
    await open(atDatabase('upgraded')).acquire(key, { owner: 'newcomer' });
    expect(await writeAsFirstRelease(old, key)).toEqual(
      ['"first"', 'newcomer', '"first"'].map((text) => expect.stringContaining(text)),
    );
    expect(await placesOf(admin, 'upgraded')).toEqual(['upgraded']);
  });

  test("a client of the first release finds a new installation's tables", async ({ open, poolAt, key }) => {
    await open(at()).acquire(key, { owner: 'newcomer' });
    expect((await writeAsFirstRelease(poolAt(server.url), key))[0]).toContain('newcomer');
  });

  test.for([
    ['whole', ['GRANT EXECUTE ON whole.* TO whole']],
    [
      'each',
      ['exchange', 'compact', 'sweep', 'wait'].map(
        (name) => `GRANT EXECUTE ON PROCEDURE each_one.herdlock_${name}_1 TO each_one`,
      ),
    ],
  ])(
    "a user who may only run the first release's procedures (%s) goes on using them",
    async ([kind, grants], { open, poolAt, adminOf, key }) => {
      const [admin, name] = [adminOf(server), kind === 'each' ? 'each_one' : kind];
      await admin(...firstRelease(name), ...addUser(name, `${DATA_RIGHTS} ON ${name}.*`), ...grants);
      const pool = poolAt(urlIn(server, name, name), { connectionLimit: 1 });
      const [locks, reports] = reporting(open, over(pool));
      await handOver(locks, open(atDatabase(name, name)), key);
      expect(reports).toContainEqual(expect.stringContaining('run "schema"'));
      await locks.acquire(key);
      expect(await crowd(open(atDatabase(name)), key)).toEqual({ holding: 1, waiting: 0 });

      await admin('CREATE TABLE orders (id INT PRIMARY KEY)');
      for (const statement of ['BEGIN', 'INSERT INTO orders VALUES (1)']) await pool.query(statement);
      await failsWith(locks.tryAcquire(`${key}-other`), 'invalid', 'transaction open');
      await pool.query('COMMIT');
      expect(await admin('SELECT id FROM orders')).toEqual([{ id: 1 }]);

      await admin(...schema);
      expect(await open(atDatabase(name)).tryAcquire(key)).toBeNull();
      expect(await open(atDatabase(name, name)).tryAcquire(key)).toBeNull();
    },
  );

  function startTool(tool, ...flags) {
    const program = isMariadb ? `${TOOLS}/usr/bin/${tool}` : `${MYSQL_FOLDER}/bin/${tool}`;
    const login = ['--no-defaults', '-h127.0.0.1', `-P${server.port}`, '-uherdlock', `-p${PASSWORD}`];
    const { env } = spawnOptions({ root: TOOLS });
    return spawn(program, [...login, ...flags], { env, stdio: ['pipe', 'pipe', 'ignore'] });
  }

  test('a lease is renewed and handed over while a dump holds its locks', async ({
    open,
    later,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE dumped', 'USE dumped', 'CREATE TABLE large (text LONGTEXT)');
    await admin(...Array(40).fill("INSERT INTO large VALUES (REPEAT('x', 500000))"));
    const [locks, rival] = [open(atDatabase('dumped')), open(atDatabase('dumped'))];
    const lease = await locks.acquire(`${key}-held`);
    // Nobody reads its output, so it stops in the middle of the large table.
    const dump = startTool('mysqldump', 'dumped');
    later(() => dump.kill('SIGKILL'));
    const expectLocked = async () =>
      expect(await admin("SHOW OPEN TABLES FROM dumped LIKE 'large'")).toMatchObject([{ In_use: 1 }]);
    await eventually(expectLocked);
    await lease.renew();
    await handOver(locks, rival, key);
    await expectLocked();
  });

  test('a copy of the database under another name does not share its locks', async ({
    open,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE original', 'CREATE DATABASE staging');
    await open(atDatabase('original')).acquire(key);
    const flags = isMariadb ? [] : ['--set-gtid-purged=OFF'];
    const restore = startTool('mysql', 'staging');
    startTool('mysqldump', '--routines', ...flags, 'original').stdout.pipe(restore.stdin);
    expect(await once(restore, 'exit')).toEqual([0, null]);
    await failsWith(open(atDatabase('staging')).tryAcquire(key), 'invalid', 'copies from another database');
    for (const { Name } of await admin("SHOW PROCEDURE STATUS WHERE Db = 'staging'"))
      await admin(`DROP PROCEDURE staging.${Name}`);
    expect(await open(atDatabase('staging')).tryAcquire(key)).not.toBeNull();
  });

  test('a cycle reads few rows, though the statistics date from when the tables were small', async ({
    open,
    poolAt,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE planned');
    const pool = poolAt(urlIn(server, 'planned'), { connectionLimit: 1 });
    const locks = open(over(pool));
    await locks.withLock(`${key}-first`, () => {});
    await admin('USE planned_herdlock');
    for (const table of ['herdlock_logs', 'herdlock_lines'])
      await admin(`ALTER TABLE ${table} STATS_AUTO_RECALC = 0`, `ANALYZE TABLE ${table}`);
    const rows = (make) =>
      Array.from({ length: 5000 }, (_, count) => `('${logName(`${count}`)}', ${make})`).join();
    await admin(
      `INSERT INTO herdlock_logs VALUES ${rows('1, 0, 9e15, 0, NULL')}`,
      `INSERT INTO herdlock_lines VALUES ${rows("1, 'x'")}`,
    );
    const rowsRead = async () =>
      (await pool.query("SHOW SESSION STATUS LIKE 'Handler_read%'"))[0].reduce(
        (sum, { Value }) => sum + Number(Value),
        0,
      );
    const before = await rowsRead();
    // A new client also sweeps.
    const another = open(over(pool));
    await another.withLock(key, () => locks.inspect(key));
    await another.close();
    expect((await rowsRead()) - before).toBeLessThan(1000);
  });

  test('a log that is an hour ahead of the clock does not lengthen later leases', async ({
    open,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await open(at()).withLock(`${key}-other`, () => {});
    const [{ nowUs }] = await admin('SELECT CAST(UNIX_TIMESTAMP() * 1e6 AS SIGNED) AS nowUs');
    const [log, aheadUs] = [logName(key), nowUs + 3_600_000_000];
    const entry = '{"format":1,"from":"early","serial":1,"bell":0,"run":[]}';
    await admin(
      `INSERT INTO app_herdlock.herdlock_logs VALUES ('${log}', ${aheadUs}, 0, ${aheadUs}, 0, NULL)`,
      `INSERT INTO app_herdlock.herdlock_lines VALUES ('${log}', ${aheadUs}, '[${aheadUs},0,[],${entry}]')`,
    );
    const { fence } = await open(at()).acquire(key, { ttlMs: 2000, autoRenew: false });
    expect((await open(at()).acquire(key, { waitMs: 40_000 })).fence).toBeGreaterThan(fence);
  });
});
