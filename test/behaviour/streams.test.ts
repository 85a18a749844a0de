import { Readable } from 'node:stream';
import { expect } from 'vitest';
import { crowd, failsWith, NOBODY } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const HELD = { holding: 1, waiting: 0 };

async function* letters() {
  yield* ['a', 'b'].map((letter) => Buffer.from(letter));
}

const KINDS = {
  Response: () => new Response(ReadableStream.from(letters())),
  'web stream': () => ReadableStream.from(letters()),
  'Node stream': () => Readable.from(letters()),
  'async iterable': letters,
};

onEveryBackend((test, { semaphores }) => {
  for (const [kind, make] of Object.entries(KINDS)) {
    test(`holdFor keeps the key until its ${kind} has been read`, async ({ locks, key }) => {
      const held = await locks.withLock(key, (lease) => lease.holdFor(make()));
      expect(await crowd(locks, key)).toEqual(HELD);
      expect((await Array.fromAsync(held.body ?? held)).join('')).toBe('ab');
      expect(await crowd(locks, key)).toEqual(NOBODY);
    });
  }

  test('holdFor keeps every key of several', async ({ locks, key }) => {
    const keys = [key, `${key}:other`];
    const held = await locks.withLock(keys, (lease) => lease.holdFor(letters()));
    for (const each of keys) expect(await crowd(locks, each)).toEqual(HELD);
    await held.return();
    for (const each of keys) expect(await crowd(locks, each)).toEqual(NOBODY);
  });

  test('a stream whose lease was released by force does not end well', async ({ locks, rival, key }) => {
    const held = await locks.withLock(key, (lease) => lease.holdFor(KINDS.Response()));
    await rival.forceRelease(key);
    await failsWith(held.text(), 'lease_lost');
  });

  if (semaphores) {
    test('limit bounds the streamed responses in flight', async ({ locks, key, expect }) => {
      let inFlight = 0;
      let most = 0;
      const gate = Promise.withResolvers<void>();
      async function* body() {
        most = Math.max(most, ++inFlight);
        await gate.promise;
        yield Buffer.from('page');
        inFlight--;
      }
      const respond = (lease) => lease.holdFor(new Response(ReadableStream.from(body())));
      const pages = Array.from({ length: 10 }, async () =>
        (await locks.withLock(key, respond, { limit: 3 })).text(),
      );
      await expect.poll(() => crowd(locks, key), { timeout: 20_000 }).toEqual({ holding: 3, waiting: 7 });
      await expect.poll(() => inFlight).toBe(3);
      gate.resolve();
      expect(await Promise.all(pages)).toEqual(Array(10).fill('page'));
      expect(most).toBe(3);
    });
  }
});
