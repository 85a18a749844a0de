import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { expect } from 'vitest';
import { createLocks } from '../../sdk/index.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { failsWith, lineUp } from '../support/lock-checks.ts';
import { fakeMachine, pass, watched } from './fake-machine.ts';
import { OPEN, test, withDatabase } from './file-test.ts';

const FORMAT_1 = readFileSync(new URL('format-1.sql', import.meta.url), 'utf8');

async function makeOurs(path: string, sql = '') {
  const locks = createLocks({ backend: sqlite({ path }) });
  await locks.withLock('k', () => {});
  await locks.close();
  withDatabase(path, (db) => db.exec(sql));
}

function copyWithLog(path: string) {
  withDatabase(`${path}.live`, (db) => {
    db.exec('PRAGMA journal_mode = WAL; CREATE TABLE orders (id)');
    for (const part of ['', '-wal']) copyFileSync(`${path}.live${part}`, path + part);
  });
}

const damaged = (damage: (bytes: Buffer) => Buffer) => async (path: string) => {
  await makeOurs(path);
  writeFileSync(path, damage(readFileSync(path)));
};

const BAD_FILES: [string, RegExp, (path: string) => unknown][] = [
  ['a text file', /not a SQLite database/, (path) => writeFileSync(path, 'notes\n'.repeat(1000))],
  ['a file of one byte', /not a Herdlock file/, (path) => writeFileSync(path, '\n')],
  [
    "another program's database",
    /not a Herdlock file/,
    (path) => withDatabase(path, (db) => db.exec('CREATE TABLE t (a)')),
  ],
  [
    'an empty database that is claimed',
    /not a Herdlock file/,
    (path) => withDatabase(path, (db) => db.exec('PRAGMA application_id = 7')),
  ],
  ["a crashed program's database, with its log", /not a Herdlock file/, copyWithLog],
  ['a newer format', /format 3.*Upgrade/, (path) => makeOurs(path, 'UPDATE herdlock_meta SET format = 3')],
  ['a file that lost a table', /corrupt/, (path) => makeOurs(path, 'DROP TABLE herdlock_mail')],
  [
    'a file with a garbled row',
    /corrupt/,
    (path) => makeOurs(path, "UPDATE herdlock_claims SET claim = '{'"),
  ],
  ['a truncated file', /corrupt/, damaged((bytes) => bytes.subarray(0, 9000))],
  ['a file with a garbled page', /corrupt/, damaged((bytes) => bytes.fill(0xff, 8192, 12_288))],
];

test.for(BAD_FILES)(
  '%s is refused by name and left as it was',
  async ([, problem, make], { path, connect }) => {
    await make(path);
    const before = readFileSync(path);
    const locks = connect({ backend: sqlite({ path }), failsafe: 'grant' });
    expect((await failsWith(locks.acquire('k'), 'invalid', problem)).message).toContain(path);
    await locks.close();
    expect(readFileSync(path).equals(before)).toBe(true);
  },
);

test('a read-only file is refused by name and left as it was', async ({ path, folder, launch }) => {
  await makeOurs(path);
  for (const each of [dirname(folder), folder]) chmodSync(each, 0o755);
  chmodSync(path, 0o444);
  const before = [readFileSync(path), readdirSync(folder)];
  const child = launch(
    `${OPEN}
    if (process.getuid() === 0) process.setuid(65534);
    await locks.acquire('k').catch(({ code, message }) => say('refused', { code, message }));`,
    { path },
  );
  expect(await child.heard('refused')).toEqual({
    code: 'invalid',
    message: expect.stringContaining(`${path}" is read-only`),
  });
  await child.exited;
  expect([readFileSync(path), readdirSync(folder)]).toEqual(before);
});

test('a path that cannot be opened is refused, and works once it is put right', async ({
  folder,
  connect,
}) => {
  await failsWith(connect({ backend: sqlite({ path: folder }) }).acquire('k'), 'invalid', folder);
  const locks = connect({ backend: sqlite({ path: join(folder, 'later', 'locks.db') }) });
  await failsWith(locks.acquire('k'), 'invalid', 'Its folder must exist');
  mkdirSync(join(folder, 'later'));
  expect(await locks.acquire('k')).toMatchObject({ scope: 'host' });
});

test.for([undefined, {}, { path: '' }, { path: ':memory:' }, { path: 7 }, { file: 'a' }, { database: {} }])(
  'the options %j are refused at once',
  (options) => expect(() => sqlite(options)).toThrow(expect.objectContaining({ code: 'invalid' })),
);

test('a waiter is told when a newer version takes the file over', async ({ path, connect }) => {
  const locks = connect({ backend: sqlite({ path }) });
  await locks.acquire('k');
  const [waiting] = await lineUp(locks, 'k', () => locks.acquire('k'));
  withDatabase(path, (db) => db.exec('UPDATE herdlock_meta SET format = 3'));
  await failsWith(waiting, 'invalid', 'format 3');
});

test('after the file is deleted, old and new processes meet in the new one', async ({ path }) => {
  const machine = fakeMachine(path);
  const old = machine.start();
  const held = await old.locks.acquire('k');
  const waiter = watched(old.locks.acquire('k'));
  await pass(1);
  for (const part of ['', '-wal', '-shm']) rmSync(path + part);
  const fresh = await machine.start().locks.acquire('k');
  await pass(5000);
  expect([held.signal.aborted, waiter.outcome]).toEqual([true, undefined]);
  await fresh.release();
  await pass(0);
  expect(waiter.outcome.fence).toBeGreaterThan(fresh.fence);
});

test('a busy file delays a call without blocking, and a wait still ends by its deadline', async ({
  path,
}) => {
  const { locks } = fakeMachine(path).start();
  const held = await locks.acquire('held', { ttlMs: 60_000 });
  const other = new DatabaseSync(path);
  other.exec('BEGIN IMMEDIATE');
  const [patient, hasty] = [
    watched(locks.acquire('a')),
    watched(locks.acquire('b', { waitMs: 3000, failsafe: 'grant' })),
  ];
  const released = watched(held.release());
  await pass(3020);
  expect([patient.outcome, released.outcome]).toEqual([undefined, true]);
  expect(hasty.outcome).toMatchObject({ code: 'queue_full', message: expect.stringContaining(path) });

  other.close();
  await pass(20);
  expect(patient.outcome).toMatchObject({ key: 'a' });
  for (const key of ['b', 'held']) expect((await locks.inspect(key)).holders).toEqual([]);
});

test('a busy file is no busy key', async ({ path }) => {
  const { locks } = fakeMachine(path).start();
  await locks.inspect('free');
  using other = new DatabaseSync(path);
  other.exec('BEGIN IMMEDIATE');
  const tried = watched(locks.tryAcquire('free', { failsafe: 'grant' }));
  await pass(2020);
  expect(tried.outcome).toMatchObject({ code: 'queue_full', message: expect.stringContaining(path) });
});

test('a file that turns busy as a waiter confirms its grant leads to no failsafe', async ({ path }) => {
  const machine = fakeMachine(path);
  const [holder, waiter] = [machine.start(), machine.start()];
  const held = await holder.locks.acquire('k');
  const waiting = watched(waiter.locks.acquire('k', { failsafe: 'grant' }));
  // After this long, a grant is renewed before it is used.
  await pass(6000);
  waiter.stop();
  await held.release();
  using other = new DatabaseSync(path);
  other.exec('BEGIN IMMEDIATE');
  waiter.resume();
  await pass(9000);
  expect(waiting.outcome).toMatchObject({ code: 'queue_full' });
});

test('a file of format 1 keeps its holders, its queue and its fences', async ({ path }) => {
  withDatabase(path, (db) => db.exec(FORMAT_1));
  const { locks } = fakeMachine(path).start();
  expect(await locks.inspect('invoice:42')).toMatchObject({
    holders: [{ owner: 'web-1:812', fence: 4_102_444_800_000_000, limit: 1, expiresInMs: 60_000 }],
    waiters: [{ owner: 'web-1:813', mode: 'any' }],
  });
  expect(await locks.tryAcquire('nightly')).toBeNull();
  const waiter = watched(locks.acquire('invoice:42', { waitMs: Infinity }));
  await pass(60_010);
  expect(waiter.outcome.fence).toBeGreaterThan(4_102_444_800_000_000);
});

test('a new file has the tables of format 1', async ({ path }) => {
  const schemaOf = (db) => db.prepare('SELECT sql FROM sqlite_master ORDER BY name').all();
  await makeOurs(path);
  expect(withDatabase(path, schemaOf)).toEqual(
    withDatabase(':memory:', (db) => db.exec(FORMAT_1) ?? schemaOf(db)),
  );
});
