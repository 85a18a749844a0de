// A kill cannot show that a reply waits for its sync, since the page cache outlives the process. So these tests
// watch the system calls.
import { cpSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { describe, expect, test } from 'vitest';
import { scratchFolder } from '../cli/herdlock.ts';
import { refusal } from '../service/served.ts';
import { HOUR_MS, newId } from '../support/wire.ts';
import { socketForAll } from './links.ts';
import { clockAt, hasStrace, injecting, served } from './support.ts';

const long = { ttlMs: HOUR_MS };

/** Runs the work against a traced service, and returns its writes and syncs in their order. */
async function traced(work, cli?: string) {
  const trace = join(scratchFolder(), 'trace');
  const calls = 'trace=pwrite64,fdatasync,fsync,write,writev';
  const service = await served({ cli, under: ['strace', '-o', trace, '-y', '-s', '100000', '-e', calls] });
  await work(service);
  await service.kill('SIGTERM');
  const lines = readFileSync(trace, 'utf8').split('\n');
  return lines.slice(lines.findIndex((line) => line.includes('Herdlock is serving')));
}

const isLogWrite = (line) => /^pwrite64\(\d+<[^>]*-wal>/.test(line);
const isLogSync = (line) => /^f(data)?sync\(\d+<[^>]*-wal>\) += 0/.test(line);

/** Sorts the grants and renewals that left by whether their lease, with that TTL, was in a synced write by then. */
function promisesIn(calls) {
  const [written, synced] = [new Set(), new Set()];
  const count = { afterSync: 0, beforeSync: 0 };
  for (const line of calls) {
    const text = line.replaceAll('\\"', '');
    if (isLogWrite(line))
      for (const [, id, ttl] of text.matchAll(/id:([\w-]+),.*?ttlMs:(\d+)/g)) written.add(`${id} ${ttl}`);
    else if (isLogSync(line)) for (const lease of written) synced.add(lease);
    else if (/^writev?\(\d+<socket:/.test(line))
      for (const [, id, ttl] of text.matchAll(/status:(?:locked|renewed),.*?id:([\w-]+),.*?ttlMs:(\d+)/g))
        count[synced.has(`${id} ${ttl}`) ? 'afterSync' : 'beforeSync']++;
  }
  return count;
}

/** Makes ten grants, ten renewals and ten hand-overs by each of the three ways in. */
async function promise90(service) {
  const all = await socketForAll(service);
  for (let round = 0; round < 10; round++) {
    const own = await service.open(`own-${round}`);
    const ways = {
      [`http-${round}`]: (op, fields) => service.post(op, { key: `http-${round}`, ...fields }),
      [`own-${round}`]: own.ask,
      [`all-${round}`]: (op, fields) => all.ask(round, `all-${round}`, op, fields),
    };
    for (const [key, ask] of Object.entries(ways)) {
      const { id } = await ask('acquire-for-me', long);
      await ask('renew', { id, ttlMs: HOUR_MS + 1 });
      const next = await service.open(key);
      await next.ask('acquire-for-me', long);
      await ask('release', { id });
      await next.next();
    }
  }
}

describe.skipIf(!hasStrace)('under strace', () => {
  test('every grant and renewal is synced before it is sent', async () => {
    expect(promisesIn(await traced(promise90))).toEqual({ afterSync: 90, beforeSync: 0 });
  });

  test.for([
    ['holds nothing back', 'this.#held.push(send)', 'queueMicrotask(() => send())'],
    ['does not sync', 'fdatasyncSync(this.#opened.wal)', '0'],
  ])('the control: a build that %s is caught', async ([, right, wrong]) => {
    const copy = scratchFolder();
    for (const name of ['dist', 'package.json']) cpSync(name, join(copy, name), { recursive: true });
    const files = readdirSync(join(copy, 'dist')).filter((name) => /^service-.*\.js$/.test(name));
    const paths = files.map((name) => join(copy, 'dist', name));
    const path = paths.find((each) => readFileSync(each, 'utf8').includes(right)) as string;
    writeFileSync(path, readFileSync(path, 'utf8').replace(right, wrong));
    expect(promisesIn(await traced(promise90, join(copy, 'dist/cli.js'))).beforeSync).toBeGreaterThan(45);
  });

  test('the grants of one frame share one sync', async () => {
    const calls = await traced(async (service) => {
      const client = await socketForAll(service);
      client.send(
        Array.from({ length: 200 }, (_, link) => ({
          link,
          key: `${link}`,
          op: 'acquire-for-me',
          ref: 1,
          ...long,
        })),
      );
      await client.take(200);
    });
    expect(promisesIn(calls)).toEqual({ afterSync: 200, beforeSync: 0 });
    expect(calls.filter(isLogSync).length).toBeLessThan(4);
  });

  test('a stored result is synced before its release is answered', async () => {
    const calls = await traced(async (service) => {
      const client = await socketForAll(service);
      const { id } = await client.ask(1, 'job', 'acquire-once', long);
      await client.ask(1, 'job', 'release', { id, done: true, value: 'the-result' });
    });
    const written = calls.findIndex((line) => isLogWrite(line) && line.includes('the-result'));
    const answered = calls.findIndex((line) => line.includes('socket:') && line.includes('released'));
    expect(written).toBeGreaterThan(0);
    expect(calls.slice(written, answered).some(isLogSync)).toBe(true);
  });

  test('what changes nothing writes nothing', async () => {
    const calls = await traced(async ({ post, status, raw, open }) => {
      await post('acquire-for-me', { key: 'held', ...long });
      await status('held');
      await status('free');
      await post('acquire-for-me', { key: 'held', waitMs: 0 });
      await (await open('held')).ask('acquire-for-me');
      await post('release', { key: 'free', id: newId() });
      await raw('/healthz');
      await raw('/v1/keys');
    });
    const between = calls.slice(
      calls.findIndex((line) => line.includes('locked')),
      calls.findIndex((line) => line.includes('full')),
    );
    expect(between.length).toBeGreaterThan(6);
    expect(between.filter((line) => /^(pwrite|fsync|fdatasync)/.test(line))).toEqual([]);
  });

  test.for([
    ['a full disk', 'pwrite64', 'ENOSPC', 'disk is full'],
    ['a failed sync', 'fdatasync', 'EIO', 'EIO'],
  ])('%s is named, fails /healthz and grants nothing, until it is mended', async ([, call, error, cause]) => {
    const dataDir = scratchFolder();
    // The fault strikes for a while, long enough to fail the first tries to recover too.
    const fault = `error=${error}:when=${call === 'pwrite64' ? '100..103' : '20..22'}`;
    const service = await served({
      dataDir,
      under: injecting(call, fault, '-P', join(dataDir, 'locks.db-wal')),
    });
    const leases = [await service.post('acquire-for-me', { key: 'first', ...long })];
    const waiting = service.post('acquire-for-me', { key: 'first', waitMs: 60_000 });
    await service.untilWaiting('first', 1);
    const socket = await service.open('idle');
    while (leases.at(-1).status === 'locked')
      leases.push(await service.post('acquire-for-me', { key: `${leases.length}`, ...long }));
    const failure = { status: 'unavailable', message: expect.stringContaining(cause) };
    expect([leases.pop(), await waiting]).toEqual([failure, failure]);
    expect(await service.raw('/healthz')).toEqual(refusal(503, 'unavailable', cause));
    expect(await service.post('acquire-for-me', { key: 'other' })).toEqual(failure);
    expect((await socket.closed).code).toBe(1012);

    await expect.poll(() => service.raw('/healthz')).toMatchObject({ code: 200 });
    for (const lease of leases)
      expect(await service.post('renew', lease)).toMatchObject({ fence: lease.fence });
    expect(service.output()).toContain(cause);
  });
});

test('a folder that is removed is named, fails /healthz and grants nothing', async () => {
  const [asked, unasked] = await Promise.all([served(), served()]);
  for (const { dataDir } of [asked, unasked]) rmSync(dataDir, { recursive: true });
  const gone = refusal(503, 'unavailable', 'data folder, or locks.db in it, was removed');
  expect(await asked.send('acquire-for-me', { key: 'k' })).toEqual(gone);
  expect(await unasked.raw('/healthz')).toEqual(gone);
  const successor = await served({ dataDir: asked.dataDir });
  expect(await successor.post('acquire-for-me', { key: 'k' })).toMatchObject({ status: 'locked' });
  expect(await asked.send('acquire-for-me', { key: 'k' })).toEqual(gone);
});

test('it goes on with its leases once a moved folder is back, and after its log was removed', async () => {
  const service = await served();
  const { dataDir } = service;
  const lease = await service.post('acquire-for-me', { key: 'k', ...long });
  renameSync(dataDir, `${dataDir}-away`);
  expect(await service.raw('/healthz')).toMatchObject({ code: 503 });
  renameSync(`${dataDir}-away`, dataDir);
  await expect.poll(() => service.post('renew', lease)).toMatchObject({ status: 'renewed' });
  rmSync(join(dataDir, 'locks.db-wal'));
  await expect
    .poll(() => service.post('renew', { ...lease, ttlMs: 2 * HOUR_MS }))
    .toMatchObject({ status: 'renewed' });
  await service.kill();
  expect((await (await served({ dataDir })).status('k')).holders[0].expiresInMs).toBeGreaterThan(HOUR_MS);
});

test('fences keep rising after a kill, on a key that has no row, with the clock set back', async () => {
  const first = await served();
  const lease = await first.post('acquire-for-me', { key: 'k' });
  await first.post('release', lease);
  await first.kill();
  const second = await served({ dataDir: first.dataDir, env: clockAt(Date.now() - HOUR_MS) });
  expect((await second.post('acquire-for-me', { key: 'k', waitMs: 0 })).fence).toBeGreaterThan(lease.fence);
});

test('a copy that SQLite makes while it runs can be served, and its files are private', async () => {
  const service = await served();
  const lease = await service.post('acquire-for-me', { key: 'k', ...long });
  const dataDir = scratchFolder();
  const db = new DatabaseSync(join(service.dataDir, 'locks.db'));
  db.prepare('VACUUM INTO ?').run(join(dataDir, 'locks.db'));
  db.close();
  expect(await service.post('renew', lease)).toMatchObject({ status: 'renewed' });
  expect(await (await served({ dataDir })).post('renew', lease)).toMatchObject({ fence: lease.fence });
  for (const name of ['locks.db', 'locks.db-wal'])
    expect(statSync(join(service.dataDir, name)).mode & 0o777).toBe(0o600);
});

test.for([
  ['PRAGMA user_version = 3', /69: .*format 3, and this Herdlock reads format 2/],
  ['PRAGMA application_id = 0', /69: .*not a file of "herdlock serve"/],
])('after %s the file is refused, and left as it is', async ([pragma, refused]) => {
  const { dataDir, kill } = await served();
  await kill('SIGTERM');
  const path = join(dataDir, 'locks.db');
  const db = new DatabaseSync(path);
  db.exec(pragma as string);
  db.close();
  const before = readFileSync(path);
  await expect(served({ dataDir })).rejects.toThrow(refused);
  expect(readFileSync(path).equals(before)).toBe(true);
});
