import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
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

// Under a low limit, files are removed as soon as other keys come. Each key is looked at, which makes it the next to
// go, and is then taken after a pause that differs from key to key. A grant that went into a removed file, or whose
// file was removed, is gone after the kill.
test('no grant is lost to a removal, under load and with kills', { timeout: 180_000 }, async () => {
  const service = await served({ openFiles: 320 });
  let seen = 0;
  let isOver = false;
  const crowd = named('looker', 6).map(async () => {
    while (!isOver) await service.status(`seen-${seen++}`).catch(() => sleep(20));
  });
  async function takeAsItGoes(key, index) {
    await service.status(key);
    for (const until = seen + 4 * index; seen < until; ) await sleep(1);
    return Promise.all([take(key), take(key)]);
  }
  /** On a busy machine, the places that were kept for the last run's keys may not come free in time. */
  async function take(key) {
    const reply = await service.acquire(key);
    return reply.status === 'queue_full' ? take(key) : reply;
  }

  try {
    for (const round of named('round', 6)) {
      const pairs = await Promise.all(named(round, 10).map(takeAsItGoes));
      expect(pairs.map((pair) => statusesOf(pair).sort())).toEqual(Array(10).fill(['locked', 'timeout']));
      const leases = pairs.flat().filter(({ status }) => status === 'locked');
      await killWorkerd(service);
      expect(await inBatches(leases, service.renew)).toMatchObject(leases.map(({ fence }) => ({ fence })));
      await inBatches(leases, service.release);
    }
  } finally {
    isOver = true;
    await Promise.all(crowd);
  }
  expect(keysOnDisk(service)).toBeLessThan(6 * 10 + seen / 2);
});
