import { createHash, createHmac } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { KEY_FOLDER } from '../../cli/serve/config.ts';
import { inBatches, keysOnDisk, killWorkerd, named, served, statusesOf } from './served.ts';

/** Leaves one key held, one that was released, and 100 that were only looked at. */
async function useKeys(service) {
  const [held, released] = await inBatches(['held', 'released'], service.acquire);
  await service.release(released);
  await inBatches(named('seen', 100), service.status);
  return { held, released };
}

async function expectKept(service, { held, released }) {
  await expect.poll(() => keysOnDisk(service), { timeout: 45_000 }).toBe(2);
  expect(service.output()).not.toContain('"event":"error"');
  await killWorkerd(service);
  expect(await service.renew(held)).toMatchObject({ status: 'renewed', fence: held.fence });
  expect((await service.acquire('released')).fence).toBeGreaterThan(released.fence);
}

test('the files of keys with nothing stored go while it runs', async () => {
  const service = await served();
  await expectKept(service, await useKeys(service));
});

test('the files that an earlier run left go too, with no request from a client', async () => {
  const first = await served();
  const leases = await useKeys(first);
  await first.kill();
  expect(keysOnDisk(first)).toBeGreaterThan(2);
  await expectKept(await served({ dataDir: first.dataDir }), leases);
});

/** Returns how many of the keys have a database. An object's id starts with this digest of its name. */
function countFiles({ dataDir }, keys) {
  const secret = createHash('sha256').update(basename(KEY_FOLDER)).digest();
  const starts = keys.map((key) => createHmac('sha256', secret).update(key).digest('hex').slice(0, 32));
  const names = readdirSync(join(dataDir, KEY_FOLDER));
  return names.filter((name) => name.endsWith('.sqlite') && starts.includes(name.slice(0, 32))).length;
}

// Under a low limit, the files of idle keys are removed as other keys come, the oldest first. So each round looks at
// some keys, waits until the first of them loses its file, and takes them all just as the others are losing theirs.
// A grant that went into a removed file, or whose file was removed, is gone after the kill.
test('no grant is lost to a removal, under load and with kills', { timeout: 180_000 }, async () => {
  const service = await served({ openFiles: 480 });
  let seen = 0;
  let isOver = false;
  const crowd = named('looker', 4).map(async () => {
    while (!isOver) await service.status(`seen-${seen++}`).catch(() => sleep(20));
  });
  /** On a busy machine, the places that were kept for the last run's keys may not come free in time. */
  async function take(key) {
    const reply = await service.acquire(key);
    return reply.status === 'queue_full' ? take(key) : reply;
  }

  try {
    for (const round of named('round', 6)) {
      const keys = named(round, 16);
      await Promise.all(keys.map(service.status));
      expect(countFiles(service, keys)).toBeGreaterThan(0);
      while (countFiles(service, keys) === keys.length) await sleep(1);
      const leases = await Promise.all(keys.map(take));
      expect(statusesOf(leases)).toEqual(['locked']);
      await killWorkerd(service);
      expect(await inBatches(leases, service.renew)).toMatchObject(leases.map(({ fence }) => ({ fence })));
      await inBatches(leases, service.release);
    }
  } finally {
    isOver = true;
    await Promise.all(crowd);
  }
});
