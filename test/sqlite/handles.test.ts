import { readFileSync } from 'node:fs';
import { DatabaseSync } from 'node:sqlite';
import BetterSqlite from 'better-sqlite3';
import { describe, expect } from 'vitest';
import { sqlite } from '../../sdk/sqlite.ts';
import { failsWith, lineUp, untilCrowd } from '../support/lock-checks.ts';
import { watched } from './fake-machine.ts';
import { OPEN, test } from './file-test.ts';

const nextTurn = () => new Promise(setImmediate);

// With settings that a user might have, and that Herdlock must neither trip over nor change.
const DRIVERS = {
  'better-sqlite3': (path: string, readonly = false) =>
    new BetterSqlite(path, { timeout: 120_000, readonly }).defaultSafeIntegers(),
  'node:sqlite': (path: string, readOnly = false) =>
    new DatabaseSync(path, { timeout: 120_000, readOnly, readBigInts: true }),
};

describe.for(Object.keys(DRIVERS))('%s', (driver) => {
  const open = DRIVERS[driver];

  test("locks live beside the user's tables, and exclude a process that opens the path", async ({
    path,
    connect,
    launch,
  }) => {
    const database = open(path);
    database.exec("CREATE TABLE orders (item); INSERT INTO orders VALUES ('tea')");
    const locks = connect({ backend: sqlite({ database }) });
    const held = await locks.acquire('k');
    expect(held).toMatchObject({ scope: 'host', fence: expect.any(Number) });
    const child = launch(`${OPEN} say('ended', await locks.acquireForAny('k'));`, { path });
    await untilCrowd(locks, 'k', { waiting: 1 });
    await held.complete(7);
    expect(await child.heard('ended')).toEqual({ status: 'done', value: 7 });

    await locks.close();
    expect(database.prepare('SELECT * FROM orders, pragma_busy_timeout, pragma_journal_mode').get()).toEqual({
      item: 'tea',
      timeout: 120_000n,
      journal_mode: 'delete',
    });
  });

  test('a database in memory serves the clients of its handle, with scope process', async ({ connect }) => {
    const database = open(':memory:');
    const [locks, rival] = [1, 2].map(() => connect({ backend: sqlite({ database }) }));
    const held = await locks.acquire('k');
    const [waiting] = await lineUp(locks, 'k', () => rival.acquire('k'));
    await locks.close();
    expect(held.scope).toBe('process');
    expect((await waiting).fence).toBeGreaterThan(held.fence);
  });

  test("a grant waits for the user's transaction, so that no rollback takes it back", async ({
    path,
    connect,
  }) => {
    const database = open(path);
    const locks = connect({ backend: sqlite({ database }) });
    await locks.inspect('k');
    database.exec('CREATE TABLE orders (item); BEGIN; INSERT INTO orders VALUES (1)');
    const acquiring = locks.acquire('k');
    const seen = watched(acquiring);
    await nextTurn();
    expect(seen.outcome).toBeUndefined();
    database.exec('ROLLBACK');
    await acquiring;
    expect(await locks.tryAcquire('k')).toBeNull();
    expect(database.prepare('SELECT * FROM orders').all()).toEqual([]);
  });

  test('a waiter may begin a transaction of its own as soon as it is granted', async ({ path, connect }) => {
    const database = open(path);
    const [locks, rival] = [database, open(path)].map((each) =>
      connect({ backend: sqlite({ database: each }) }),
    );
    const held = await rival.acquire('k');
    const order = async () => {
      database.exec('BEGIN; CREATE TABLE orders (item)');
      await nextTurn();
      database.exec('INSERT INTO orders VALUES (1); COMMIT');
    };
    const [ordering, next] = await lineUp(
      rival,
      'k',
      () => locks.withLock('k', order),
      () => rival.acquire('k'),
    );
    await held.release();
    await Promise.all([ordering, next]);
    expect(database.prepare('SELECT * FROM orders').all()).toHaveLength(1);
  });

  test("a write of the user's that is still giving rows is never rolled back", async ({ path, connect }) => {
    const database = open(path);
    const locks = connect({ backend: sqlite({ database }) });
    await locks.inspect('k');
    database.exec('CREATE TABLE jobs (taken); INSERT INTO jobs VALUES (0), (0), (0)');
    const taking = [];
    for (const _row of database.prepare('UPDATE jobs SET taken = 1 RETURNING taken').iterate()) {
      taking.push(locks.acquire(`job ${taking.length}`));
      await nextTurn();
    }
    expect(await Promise.all(taking)).toHaveLength(3);
    expect(database.prepare('SELECT * FROM jobs WHERE taken').all()).toHaveLength(3);
  });

  test.for(['BEGIN EXCLUSIVE', 'BEGIN; SELECT * FROM herdlock_keys'])(
    "another connection's %s neither blocks the thread nor leaves half a grant",
    async (sql, { path, connect }) => {
      const locks = connect({ backend: sqlite({ database: open(path) }) });
      const first = await locks.acquire('k', { limit: 3 });
      const other = open(path);
      other.exec(sql);
      const acquiring = locks.acquire('k', { limit: 3 });
      const seen = watched(acquiring);
      await nextTurn();
      expect(seen.outcome).toBeUndefined();
      other.exec('COMMIT');
      // It writes before the held-up call tries again, and so takes the version that was rolled back.
      const second = await connect({ backend: sqlite({ database: other }) }).acquire('k', { limit: 3 });
      const fences = [first.fence, second.fence, (await acquiring).fence];
      const { holders } = await locks.inspect('k');
      expect(holders.map(({ fence }) => fence)).toEqual(fences);
    },
  );

  test('a read-only or closed handle is refused', async ({ path, connect }) => {
    const database = open(path);
    const locks = connect({ backend: sqlite({ database }) });
    await locks.inspect('k');
    const before = readFileSync(path);
    const reader = connect({ backend: sqlite({ database: open(path, true) }) });
    await failsWith(reader.acquire('k'), 'invalid', `${path}" is read-only`);
    expect(readFileSync(path).equals(before)).toBe(true);
    database.close();
    await failsWith(locks.acquire('k'), 'invalid', 'is closed');
  });

  test('a full disk is an outage, which passes when there is room', async ({ path, connect }) => {
    const database = open(path);
    const locks = connect({ backend: sqlite({ database }) });
    await locks.inspect('k');
    database.exec('PRAGMA max_page_count = 1');
    const keys = Array.from({ length: 20 }, (_, at) => `${at}`.padEnd(1000));
    await Promise.all(keys.map((key) => failsWith(locks.acquire(key), 'unavailable', 'full')));
    database.exec('PRAGMA max_page_count = 100000');
    await expect.poll(() => locks.health.state).toBe('up');
    expect((await locks.acquireAll(keys, { waitMs: 0 })).keys).toHaveLength(20);
  });
});
