import { expect, onTestFinished, test } from 'vitest';
import { memory } from '../../sdk/backends/memory/memory.ts';
import { trackCollections } from './checks/collections.ts';
import { scene } from './scene.ts';

const KEYS = 10_000;
const CYCLES = 100_000;
const CALLERS = 20;

test('100,000 cycles over 10,000 keys leave no entry, timer, socket or row after ten idle minutes', async () => {
  const { world, service, client, finish, count } = scene();
  const tracker = trackCollections();
  onTestFinished(tracker.stop);
  const { locks, machine } = client();
  const paired = client({ fallback: memory() }, machine).locks;

  /** Ten cycles, of which three contend, through each kind of call. */
  async function cycleOn(key) {
    for (let cycle = 0; cycle < 7; cycle++) await (await locks.acquire(key)).release();
    await Promise.all([
      paired.withLock(key, () => {}),
      locks.withLock([key], () => {}),
      locks.singleflight(key, () => 1),
    ]);
  }

  async function cycleOver(keys) {
    const callers = Array.from({ length: CALLERS }, async (_, caller) => {
      for (let key = caller; key < keys; key += CALLERS) await cycleOn(`key:${key}`);
    });
    await finish(Promise.all(callers));
  }

  /** This checks timers, sockets, rows and alarms. The simulated platform then forgets its empty objects. */
  async function rest() {
    await world.checkNothingIsLeft();
    service.objects.clear();
    return tracker.census();
  }

  // A short round first, so that what is made once, on first use, is not taken for a leak.
  await cycleOver(CALLERS);
  const before = await rest();
  const grantsBefore = count('key: granted');

  await cycleOver(KEYS);
  expect(count('key: granted') - grantsBefore).toBe(CYCLES);
  expect([...service.objects.values()].filter(({ rows }) => rows.size > 0)).toHaveLength(KEYS);
  expect(machine.sockets).toBeGreaterThan(60);

  const after = await rest();
  expect(after.entries).toBeLessThanOrEqual(before.entries);
  expect(after.collections).toBeLessThanOrEqual(before.collections);
  // The clients are still open, and in use here, so nothing that they keep was collected with them.
  expect([locks.health.state, paired.health.state]).toEqual(['up', 'up']);
}, 300_000);
