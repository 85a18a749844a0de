// Servers and connections that are set up in their own ways.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { schema } from '../../sdk/mysql.ts';
import { eventually, failsWith } from '../support/lock-checks.ts';
import { addUser, isMariadb, over, test, urlIn } from './mysql-support.ts';
import { handOver, withServer } from './server-test.ts';
import { NO_SYNC, PASSWORD, startServer } from './servers.ts';

withServer('mysql', (server, at) => {
  test.for([
    ['BEGIN', 'COMMIT', true, [{ id: 1 }]],
    ['BEGIN', 'ROLLBACK', true, []],
    ['BEGIN', 'ROLLBACK', false, []],
    ['SET autocommit = 0', 'COMMIT', true, [{ id: 1 }]],
    ['SET autocommit = 0', 'ROLLBACK', false, []],
  ])(
    'after %s on the pool, a lock is refused, and the %s is still to come (installed: %s)',
    async ([begin, end, isInstalled, rows], { open, poolAt, adminOf, key }) => {
      const [admin, name] = [adminOf(server), `shop${key.slice(0, 8)}`];
      await admin(`CREATE DATABASE ${name}`, `USE ${name}`, 'CREATE TABLE orders (id INT PRIMARY KEY)');
      if (isInstalled) await open(at(urlIn(server, name))).withLock(key, () => {});
      const pool = poolAt(urlIn(server, name));
      const locks = open(over(pool), { fallback: memory() });
      for (const statement of [begin, 'INSERT INTO orders VALUES (1)']) await pool.query(statement);
      await failsWith(locks.tryAcquire(key), 'invalid', 'transaction open');
      await locks.close();
      expect(await admin('SELECT id FROM orders')).toEqual([]);
      expect((await pool.query('SELECT id FROM orders'))[0]).toEqual([{ id: 1 }]);
      await pool.query(end);
      expect(await admin('SELECT id FROM orders')).toEqual(rows);
      expect((await open(over(pool)).tryAcquire(key)).scope).toBe('global');
    },
  );

  const modes = [
    '',
    'ANSI,NO_BACKSLASH_ESCAPES',
    'TRADITIONAL,ONLY_FULL_GROUP_BY,HIGH_NOT_PRECEDENCE,PAD_CHAR_TO_FULL_LENGTH',
  ];
  if (isMariadb) modes.push('EMPTY_STRING_IS_NULL,SIMULTANEOUS_ASSIGNMENT', 'ORACLE');
  const settings = [
    ...modes.map((mode) => ['sql_mode', `'${mode}'`]),
    ['sql_safe_updates', 'ON'],
    ['completion_type', "'CHAIN'"],
    ['completion_type', "'RELEASE'"],
    ['autocommit', 'OFF'],
  ];

  test.for(settings)(
    'locks are installed, handed over and cleared away where %s = %s',
    async ([setting, value], { open, later, poolAt, adminOf, key }) => {
      const [admin, name] = [adminOf(server), `mode${key.slice(0, 8)}`];
      await admin(
        `CREATE DATABASE ${name}`,
        `SET @usual = @@global.${setting}`,
        `SET GLOBAL ${setting} = ${value}`,
      );
      later(() => admin(`SET GLOBAL ${setting} = @usual`));
      const url = urlIn(server, name);
      const locks = open(over(poolAt(url, { connectionLimit: 1 })));
      await handOver(locks, open(at(url)), key);
      const count = async (table) => (await admin(`SELECT 1 FROM ${name}_herdlock.herdlock_${table}`)).length;
      for (let cycles = 0; cycles < 200; cycles++) await locks.withLock(key, () => {});
      await eventually(async () => expect(await count('lines')).toBeLessThan(250));
      await admin(`UPDATE ${name}_herdlock.herdlock_logs SET keep_until = 0`);
      await open(at(url)).acquire(`${key}-other`);
      await eventually(async () => expect(await count('logs')).toBe(1));
    },
  );

  test.runIf(isMariadb)(
    '"schema" works when it is run under EMPTY_STRING_IS_NULL',
    async ({ open, adminOf, key }) => {
      await adminOf(server)(
        'CREATE DATABASE nulls',
        'USE nulls',
        "SET sql_mode = 'EMPTY_STRING_IS_NULL'",
        ...schema,
      );
      await handOver(open(at(urlIn(server, 'nulls'))), open(at(urlIn(server, 'nulls'))), key);
    },
  );

  test.for(['url', 'pool'])(
    'a holder with a %s renews when the server takes no more connections',
    async (kind, { open, poolAt, adminOf, key }) => {
      const [admin, user] = [adminOf(server), `limited_${kind}`];
      await open(at()).withLock(key, () => {});
      await admin(...addUser(user, 'ALL ON `app%`.*', 'WITH MAX_USER_CONNECTIONS 20'));
      const url = urlIn(server, 'app', user);
      const lease = await open(kind === 'url' ? at(url) : over(poolAt(url))).acquire(key);
      await admin(`ALTER USER ${user} WITH MAX_USER_CONNECTIONS 2`);
      // The first two are the wake-up connections. The pool's go, as they would after being idle.
      const connections = () =>
        admin(`SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '${user}' ORDER BY ID`);
      for (const { ID } of (await connections()).slice(2)) await admin(`KILL ${ID}`);
      await eventually(async () => expect(await connections()).toHaveLength(2));
      await failsWith(
        open(at(url), { fallback: memory() }).tryAcquire(key),
        'queue_full',
        'max_user_connections',
      );
      await lease.renew();
      expect(await lease.release()).toBe(true);
    },
  );

  test('a client that has closed leaves no connection', async ({ open, adminOf, key }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE tidy', ...addUser('tidy', 'ALL ON tidy.*'));
    const locks = open(at(urlIn(server, 'tidy', 'tidy')));
    await locks.acquire(key);
    await locks.close();
    await eventually(async () =>
      expect(await admin("SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'tidy'")).toEqual([]),
    );
  });

  test('a read-only server is refused, and its administrator writes nothing to it', async ({
    open,
    later,
    poolAt,
    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    await admin('CREATE DATABASE untouched', ...addUser('ordinary', 'ALL ON `app%`.*'));
    const writer = open(at(), { fallback: memory() });
    await writer.withLock(key, () => {});
    await admin('SET GLOBAL read_only = ON');
    later(() => admin('SET GLOBAL read_only = OFF'));
    const written = () => admin('SELECT COUNT(*) FROM app_herdlock.herdlock_lines');
    const before = await written();
    for (const url of [server.url, urlIn(server, 'app', 'ordinary'), urlIn(server, 'untouched')]) {
      const locks = open(at(url), { fallback: memory() });
      await failsWith(locks.acquire(key), 'invalid', 'read-only');
      await failsWith(locks.inspect(key), 'invalid', 'read-only');
    }
    expect(await written()).toEqual(before);
    expect(await admin("SHOW DATABASES LIKE 'untouched%'")).toHaveLength(1);
    expect(await admin('SHOW TABLES FROM untouched')).toEqual([]);

    const pool = poolAt(urlIn(server, 'untouched'), { connectionLimit: 1 });
    for (const statement of ['BEGIN', 'SAVEPOINT still_open']) await pool.query(statement);
    await failsWith(open(over(pool)).inspect(key), 'invalid');
    await pool.query('RELEASE SAVEPOINT still_open');
  });

  test('a server that becomes read-only is an outage, until it can be written to again', async ({
    open,
    later,

    adminOf,
    key,
  }) => {
    const admin = adminOf(server);
    const locks = open(at(server.url, { timeoutMs: 3000 }), { fallback: memory() });
    await locks.withLock(key, () => {});
    await admin('SET GLOBAL read_only = ON');
    later(() => admin('SET GLOBAL read_only = OFF'));
    expect(await locks.withLock(key, ({ scope }) => scope)).toBe('process');
    await eventually(() => expect(locks.health.state).toBe('down'));
    await admin('SET GLOBAL read_only = OFF');
    await eventually(async () => expect(await locks.withLock(key, ({ scope }) => scope)).toBe('global'));
  });

  test('a node of a cluster with several writers is refused, and nothing is made on it', async ({
    open,
    later,
    poolAt,
    adminOf,
    key,
  }) => {
    const [setting, ...flags] = isMariadb
      ? ['wsrep_on = ON', '--wsrep-on=ON', '--binlog-format=ROW']
      : [
          'group_replication_single_primary_mode = OFF',
          '--plugin-load-add=group_replication.so',
          '--group-replication-start-on-boot=OFF',
          '--group-replication-single-primary-mode=OFF',
        ];
    const node = await startServer('mysql', [...NO_SYNC.mysql, ...flags]);
    later(node.stop);
    const admin = adminOf(node);
    await admin('CREATE DATABASE migrated', 'USE migrated', ...schema);
    for (const backend of [at(node.url), over(poolAt(urlIn(node, 'migrated')))]) {
      const locks = open(backend, { fallback: memory() });
      await failsWith(locks.acquire(key), 'invalid', setting);
      await failsWith(locks.inspect(key), 'invalid', setting);
    }
    expect(await admin("SHOW DATABASES LIKE 'app%'")).toHaveLength(1);
    expect(await admin('SELECT 1 FROM herdlock_lines')).toEqual([]);
  });

  test('a replica is refused, and goes on replicating', async ({ open, later, adminOf, key }) => {
    const [primary, replica] = await Promise.all(
      [
        ['--server-id=1', '--log-bin=binlog'],
        ['--server-id=2', '--read-only'],
      ].map((flags) => startServer('mysql', [...NO_SYNC.mysql, ...flags])),
    );
    for (const each of [primary, replica]) later(each.stop);
    if (!isMariadb) {
      // Both began as copies of one folder, and MySQL will not follow a server with its own identity.
      const [{ folder }] = await adminOf(replica)('SELECT @@datadir AS folder');
      await replica.kill();
      rmSync(join(folder, 'auto.cnf'));
      await replica.start();
    }
    const [onPrimary, onReplica] = [adminOf(primary), adminOf(replica)];
    const [{ File, Position }] = await onPrimary(isMariadb ? 'SHOW MASTER STATUS' : 'SHOW BINARY LOG STATUS');
    const source = `CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${primary.port}, MASTER_USER = 'herdlock',
      MASTER_PASSWORD = '${PASSWORD}', MASTER_LOG_FILE = '${File}', MASTER_LOG_POS = ${Position}`;
    await onReplica(
      isMariadb
        ? source
        : `${source.replace('MASTER TO', 'REPLICATION SOURCE TO').replaceAll('MASTER', 'SOURCE')}, SOURCE_SSL = 1`,
      'START REPLICA',
    );
    const entries = (admin) => admin('SELECT line FROM app_herdlock.herdlock_lines ORDER BY at');
    const untilCopied = () =>
      eventually(async () => expect(await entries(onReplica)).toEqual(await entries(onPrimary)));
    const lease = await open(at(primary.url)).acquire(key);
    await untilCopied();
    await failsWith(open(at(replica.url), { fallback: memory() }).acquire(key), 'invalid', 'replica');
    await lease.release();
    await untilCopied();
  });
});
