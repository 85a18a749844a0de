import { expect, vi } from 'vitest';
import { eventually, failsWith, heldWork, inBackground, lineUp } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const never = () => expect.unreachable('The work ran again.');

onEveryBackend((test, { records, scope }) => {
  if (!records) {
    test('once is refused, and runs nothing', async ({ locks, key }) => {
      await failsWith(locks.once(key, never), 'invalid', 'once');
    });
    return;
  }

  test('waiters and later callers get their own copy of the one result', async ({ locks, rival, key }) => {
    const { work, started, finish } = heldWork();
    const first = locks.once(key, work);
    expect(await started).toMatchObject({ attempt: 1, fence: expect.any(Number) });
    const [waiter] = await lineUp(locks, key, () => rival.once(key, never));
    const receipt = { text: 'é\0😀', lines: [1, 2] };
    finish(receipt);
    const results = [await first, await waiter, await rival.once(key, never), await locks.once(key, never)];
    expect(results).toEqual(Array(4).fill(receipt));
    expect(new Set(results).size).toBe(4);
    expect(await rival.inspect(key)).toMatchObject({
      holders: [],
      once: { attempts: 1, succeededAgoMs: expect.any(Number) },
    });
  });

  test('a throw stores nothing, and the next caller is told its attempt', async ({ locks, rival, key }) => {
    const { work, started, fail } = heldWork();
    const first = inBackground(locks.once(key, work));
    await started;
    const [second] = await lineUp(locks, key, () => rival.once(key, ({ attempt }) => attempt));
    fail(new Error('declined'));
    await expect(first).rejects.toThrow('declined');
    expect([await second, await locks.once(key, never)]).toEqual([2, 2]);
  });

  test('undefined is a result', async ({ locks, rival, key }) => {
    await locks.once(key, () => {});
    expect(await rival.once(key, never)).toBeUndefined();
  });

  test('another fingerprint is a mismatch, during the work and after it', async ({ locks, rival, key }) => {
    const { work, started, finish } = heldWork();
    const first = locks.once(key, work, { fingerprint: 'a' });
    await started;
    await failsWith(rival.once(key, never, { fingerprint: 'b' }), 'mismatch');
    finish(1);
    await first;
    await failsWith(rival.once(key, never, { fingerprint: 'b' }), 'mismatch');
    expect(await rival.once(key, never, { fingerprint: 'a' })).toBe(1);
  });

  test('a result that is too large still marks the key as done', async ({ locks, rival, key }) => {
    const { work, started, finish } = heldWork();
    const first = locks.once(key, work);
    await started;
    const [waiter] = await lineUp(locks, key, () => rival.once(key, never));
    finish('x'.repeat(100_000));
    expect(await first).toHaveLength(100_000);
    await failsWith(waiter, 'invalid');
    await failsWith(rival.once(key, never), 'invalid');
  });

  test('a result ends after retainMs', async ({ locks, rival, key }) => {
    await locks.once(key, () => 'old', { retainMs: 1000 });
    await eventually(async () => expect(await rival.once(key, () => 'new')).toBe('new'));
  });

  test('forget lets the work run again', async ({ locks, rival, key }) => {
    expect(await rival.forget(key)).toBe(false);
    await locks.once(key, () => 'old');
    expect(await rival.forget(key)).toBe(true);
    expect(await locks.once(key, ({ attempt }) => attempt)).toBe(1);
  });

  test('work that lost its lease to another attempt stores nothing', async ({ locks, rival, key }) => {
    const { work, started, finish } = heldWork();
    const first = inBackground(locks.once(key, work));
    await started;
    await rival.forceRelease(key);
    await rival.once(key, () => 'second');
    finish('first');
    expect((await failsWith(first, 'lease_lost')).value).toBe('first');
    expect(await locks.once(key, never)).toBe('second');
  });

  test("minScope 'global' runs once only where no result is forgotten", async ({ client, key }) => {
    const work = vi.fn();
    const call = client({ failsafe: 'grant' }).once(key, work, { minScope: 'global' });
    await (scope === 'global' ? call : failsWith(call, 'unavailable', 'minScope'));
    expect(work).toHaveBeenCalledTimes(scope === 'global' ? 1 : 0);
  });
});
