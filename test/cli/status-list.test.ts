import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { describeBusyKeys } from '../../cli/busy-keys.ts';
import { listStored } from '../../cli/status/stored-keys.ts';
import { defineBackend, partsOf } from '../../sdk/backends/backend.ts';
import { logName } from '../../sdk/backends/log/format.ts';
import { edge } from '../../sdk/index.ts';
import { platform } from '../../sdk/platform/node.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { KeyState } from '../../src/core/key-state.ts';
import { step } from '../../src/core/step.ts';
import { LISTED_WAITERS } from '../../src/protocol/limits.ts';
import { MAX_BOARD_KEYS } from '../../src/server/board/board.ts';
import { adminAt } from '../stores/redis-support.ts';
import { HOUR_MS, test, withServer } from '../stores/server-test.ts';
import { NO_SYNC, startServer } from '../stores/servers.ts';
import { addRow } from '../stores/stored-logs.ts';
import { serve } from '../support/serve.ts';
import { herdlock, ONE_LINE, scratchFolder } from './herdlock.ts';
import { useService } from './service.ts';

const ODD_KEY = 'app:ü\'"\\\0 },1]';

async function listsBusyKeys(locks, args, env = {}) {
  const status = (...more) => herdlock(['status', ...args, ...more], { env }).ended;
  const names = async (...more) =>
    JSON.parse((await status('--json', ...more)).stdout).keys.map(({ key }) => key);
  const queue = (key, owner) =>
    new Promise((onQueued, reject) =>
      locks.acquire(key, { owner, waitMs: Infinity, onQueued }).catch(reject),
    );
  await locks.withLock('idle', () => {});
  await locks.acquire('short', { owner: 'web:1' });
  await queue('short', 'cron:1');
  const lease = await locks.acquire(ODD_KEY, { owner: 'web:2', limit: 2 });
  await locks.acquire(ODD_KEY, { owner: 'batch:1', limit: 2 });
  for (const owner of ['web:3', 'web:4']) await queue(ODD_KEY, owner);
  // In a database, this many lines make a snapshot replace those that named the key.
  for (let count = 0; count < 100; count++) await lease.renew();

  expect(JSON.parse((await status('--json')).stdout)).toMatchObject({
    keys: [
      { key: ODD_KEY, holding: 2, waiting: 2, owner: 'web:2' },
      { key: 'short', holding: 1, waiting: 1, owner: 'web:1' },
    ],
    full: false,
  });
  expect(await names('--prefix', 'sh')).toEqual(['short']);
  expect(await names('--owner', 'batch:')).toEqual([ODD_KEY]);
  expect(await names('--owner', 'cron:1')).toEqual(['short']);
  expect((await status('--owner', 'nobody')).stdout).toBe('No busy key matches.\n');
  const { stdout } = await herdlock(['status', ...args], { env: { ...env, HERDLOCK_PREFIX: 'sho' } }).ended;
  expect(stdout).toMatch(/^WAITING.*\n1 .* web:1 +"rt"\n$/);

  await locks.setLimit('paused', 0);
  expect((await status('--prefix', 'paused')).stdout).toMatch(/\n0 +- +0 +- +- +"paused" \(capped at 0\)\n$/);
  await queue('paused', 'mail:1');
  expect(await names('--owner', 'mail:')).toEqual(['paused']);
  await locks.setLimit('paused', null);
}

const NONE = { code: 0, stdout: 'No key is busy.\n', stderr: '' };

for (const product of ['postgres', 'mysql', 'redis']) {
  withServer(product, (server, at) => {
    const status = (...args) => herdlock(['status', ...args], { env: { HERDLOCK_URL: server.url } }).ended;

    test('status lists the busy keys, by prefix and by owner', async ({ open }) => {
      expect(await status()).toEqual(NONE);
      await listsBusyKeys(open(at()), [], { HERDLOCK_URL: server.url });
    });

    test('a listing has every key, among more logs than one query names', async ({ open }) => {
      const locks = open(at());
      const keys = Array.from({ length: 1100 }, (_, index) => `many:${index}`);
      await Promise.all(keys.map((key) => locks.acquire(key, { waitMs: Infinity })));
      let count = 0;
      for await (const { key } of partsOf(at()).list(platform)) count += Number(key.startsWith('many:'));
      expect(count).toBe(keys.length);
    });

    test('status lists the rest, and names the logs that it cannot read', async ({ open, later }) => {
      const own = await startServer(product, NO_SYNC[product]);
      later(() => own.stop());
      const locks = open(at(own.url));
      const rows = {
        [ODD_KEY]: '[12,',
        'app:gap': '[12,11,[],{"format":1,"from":"a","serial":1,"bell":0,"run":[]}]',
        newer: '[12,11,[],{"format":3}]',
      };
      for (const key of ['sound', ...Object.keys(rows)]) await locks.setLimit(key, 0);
      for (const [key, row] of Object.entries(rows)) await addRow(product, own.url, logName(key), row);
      const status = (...args) => herdlock(['status', ...args], { env: { HERDLOCK_URL: own.url } }).ended;

      const { code, stdout, stderr } = await status();
      expect([code, stdout]).toEqual([64, expect.stringMatching(/^WAITING.*\n.*"sound".*\n$/)]);
      expect(stderr.trim().split('\n')).toHaveLength(3);
      expect(stderr).toContain(`"app:gap" (log ${logName('app:gap')}). This key's log is damaged.`);
      expect(stderr).toMatch(/"newer" .* has format 3/);
      const { unreadable } = JSON.parse((await status('--json', '--prefix', 'app:')).stdout);
      expect(unreadable.map(({ key }) => key).sort()).toEqual(['app:gap', ODD_KEY]);
      expect(await status('--prefix', 'sound')).toMatchObject({ code: 0, stderr: '' });

      if (product !== 'redis') return;
      await adminAt(later, own.url).set(`herdlock:${logName('other')}`, 'not a log');
      expect(await status('--prefix', 'sound')).toEqual({
        code: 64,
        stdout: expect.stringContaining('"sound"'),
        stderr: expect.stringContaining(`a key of unknown name (log ${logName('other')})`),
      });
    });

    test('status says why it cannot reach the database', async () => {
      const url = Object.assign(new URL(server.url), { password: 'wrong' }).href;
      const result = await herdlock(['status'], { env: { HERDLOCK_URL: url } }).ended;
      expect(result).toEqual({ code: 64, stdout: '', stderr: expect.stringMatching(ONE_LINE) });
    });
  });
}

withServer('memcached', (server) => {
  test('status says that the keys cannot be listed', async () => {
    const result = await herdlock(['status'], { env: { HERDLOCK_URL: server.url } }).ended;
    expect(result).toMatchObject({ code: 64, stderr: expect.stringContaining('cannot list its keys') });
  });
});

test('status lists the busy keys of a SQLite file', async ({ open }) => {
  const path = join(scratchFolder(), 'locks.db');
  const locks = open(sqlite({ path }));
  await listsBusyKeys(locks, ['--sqlite', path]);
  await locks.close();
  expect(await herdlock(['status', '--sqlite', path]).ended).toEqual(NONE);
});

describe('the service', () => {
  const { env } = useService();
  test('status lists the busy keys, by prefix and by owner', async ({ open }) => {
    await listsBusyKeys(open(edge({ url: env.HERDLOCK_URL, token: env.HERDLOCK_TOKEN })), [], env);
  });
});

/** Starts a service of the test's own. `listed` gives the keys of an owner, and whether some may be missing. */
async function serviceOn(host, { open, later }) {
  const { url, token, stop } = await serve({ host });
  later(stop);
  const locks = open(edge({ url, token }));
  const status = (...args) =>
    herdlock(['status', ...args], { env: { HERDLOCK_URL: url, HERDLOCK_TOKEN: token } }).ended;
  async function listed(owner) {
    const { keys, full } = JSON.parse((await status('--json', '--owner', owner)).stdout);
    return { keys: keys.map(({ key }) => key), full };
  }
  const queue = (key, owner) =>
    new Promise((onQueued, reject) =>
      locks.acquire(key, { owner, waitMs: Infinity, onQueued }).catch(reject),
    );
  return { locks, status, listed, queue };
}

test("serve finds an owner's keys beyond the most that it lists, and far back in a queue", async ({
  open,
  later,
}) => {
  const { locks, listed, queue } = await serviceOn('node', { open, later });
  await Promise.all(
    Array.from({ length: MAX_BOARD_KEYS }, (_, index) => locks.setLimit(`capped:${index}`, 1)),
  );
  await locks.acquire('crowded out', { owner: 'web:1' });
  for (let count = 0; count < LISTED_WAITERS; count++) await queue('crowded out', 'cron:1');
  await queue('crowded out', 'mail:1');
  for (const owner of ['web:', 'mail:'])
    expect(await listed(owner)).toEqual({ keys: ['crowded out'], full: false });
  expect(await listed('nobody')).toEqual({ keys: [], full: false });
});

test("Cloudflare's objects are asked for their owners, and the list says when it cannot be sure", async ({
  open,
  later,
}) => {
  const { locks, status, listed, queue } = await serviceOn('workerd', { open, later });
  for (const key of ['one', 'other']) {
    await locks.acquire(key, { owner: 'web:1' });
    await queue(key, `${key}:1`);
  }
  await expect.poll(async () => (await listed('web:')).keys.sort()).toEqual(['one', 'other']);
  expect(await listed('one:')).toEqual({ keys: ['one'], full: false });
  for (let count = 0; count < LISTED_WAITERS; count++) await queue('other', 'cron:1');
  expect(await listed('one:')).toEqual({ keys: ['one'], full: true });
  expect((await status('--owner', 'one:')).stdout).toContain("this owner's keys may be missing");
});

/** A key that was taken at `atMs`, as it is listed a minute after time 0. */
function taken(key, atMs, isReleased) {
  const state = new KeyState();
  const id = 'a'.repeat(22);
  const requests = [{ op: 'acquire-for-me', id, ttlMs: HOUR_MS, minHoldMs: HOUR_MS }];
  if (isReleased) requests.push({ op: 'release', id });
  for (const request of requests) {
    step(
      state,
      { type: 'request', from: { socket: null, ref: 1 }, request },
      { nowMs: atMs, isLive: () => true },
    );
  }
  return { key, state, nowMs: 60_000 };
}

test('keys that only sit out a minHoldMs come last, and keys with no name are counted', async () => {
  const sitting = Array.from({ length: 510 }, (_, index) => taken(`tick:${index}`, 0, true));
  const list = () => [...sitting, taken('stuck', 42_000, false), taken(undefined, 0, false)];
  const listing = await listStored(defineBackend({ list }), { prefix: '', start: '' });
  expect([listing.keys[0], listing.keys.length]).toMatchObject([{ key: 'stuck', heldMs: 18_000 }, 511]);
  expect(describeBusyKeys(listing)).toMatch(/Busy keys with no name: 1\./);
});
