// What is particular to Hono: middleware that stops waiting for a handler, and bodies that are streams.
import { setTimeout } from 'node:timers/promises';
import { Hono } from 'hono';
import { cors } from 'hono/cors';
import { stream } from 'hono/streaming';
import { timeout } from 'hono/timeout';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { lock } from '../../sdk/hono.ts';
import { createLocks, memory } from '../../sdk/index.ts';
import { slowToRelease } from './slow-release.ts';

const key = () => 'k';
const appOf = (...handlers) =>
  new Hono()
    .get('/', ...handlers)
    .onError((error, c) => c.text(error.code ?? error.message, error.status ?? 500));

/** A body whose last part is written when `open` resolves. */
const twoParts = (c, open) =>
  stream(c, async (out) => {
    await out.write('o');
    await open;
    await out.write('k');
  });

function useFakeTimers() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  return (ms) => new Promise((resolve) => globalThis.setTimeout(resolve, ms));
}

test.for([
  ['timeout, then lock with the handler', (locks, slow) => [timeout(100), lock(locks, { key }, slow)]],
  ['timeout, lock, the handler', (locks, slow) => [timeout(100), lock(locks, { key }), slow]],
  ['lock, timeout, the handler', (locks, slow) => [lock(locks, { key }), timeout(100), slow]],
  [
    'two locks, timeout, the handler',
    (locks, slow) => [
      lock(locks, { key }),
      lock(locks, { key: () => 'other', shared: true }),
      timeout(100),
      slow,
    ],
  ],
])('%s: a timeout answers, and handlers still run one at a time', async ([, route]) => {
  const pause = useFakeTimers();
  const log = [];
  const locks = createLocks({ backend: memory() });
  const app = appOf(
    ...route(locks, async (c) => {
      log.push('in');
      await pause(300);
      log.push('out');
      return c.text('late');
    }),
  );
  const statuses = [];
  for (const _ of [1, 2]) app.request('/').then(({ status }) => statuses.push(status));
  await vi.advanceTimersByTimeAsync(150);
  expect([statuses[0], log]).toEqual([504, ['in']]);
  await vi.advanceTimersByTimeAsync(500);
  expect([statuses, log]).toEqual([
    [504, 504],
    ['in', 'out', 'in', 'out'],
  ]);
  expect((await locks.inspect('k')).holders).toEqual([]);
});

test('a stream that comes after a timeout holds the key until its writer is done, and no longer', async () => {
  const pause = useFakeTimers();
  const locks = createLocks({ backend: memory() });
  const handler = async (c) => {
    await pause(200);
    return stream(c, async (out) => {
      for (let count = 0; count < 50; count++) await Promise.all([out.write('more'), pause(10)]);
    });
  };
  appOf(timeout(100), lock(locks, { key }, handler)).request('/');
  await vi.advanceTimersByTimeAsync(600);
  expect((await locks.inspect('k')).holders).toHaveLength(1);
  await vi.advanceTimersByTimeAsync(400);
  expect((await locks.inspect('k')).holders).toEqual([]);
});

test('what is passed to lock may be middleware', async () => {
  const { locks, log } = slowToRelease();
  const open = Promise.withResolvers();
  const response = await appOf(
    lock(locks, { key }, (_, next) => next()),
    (c) => twoParts(c, open.promise),
  ).request('/');
  await setTimeout(100);
  expect(log).toEqual([]);
  open.resolve();
  expect([await response.text(), log]).toEqual(['ok', ['released']]);
});

describe.for(['handler', 'plain'])('the %s form', (form) => {
  const locked = (locks, handler) =>
    form === 'handler' ? [lock(locks, { key }, handler)] : [lock(locks, { key }), handler];

  test.for([
    ['a whole body', (c) => c.text('ok')],
    ['204', (c) => c.body(null, 204)],
    ['a stream', (c) => twoParts(c, setTimeout(20))],
  ])('the key is free before the caller has it all: %s', async ([, handler]) => {
    const { locks, log } = slowToRelease();
    await (await appOf(...locked(locks, handler)).request('/')).text();
    expect(log).toEqual(['released']);
  });

  test('the key is free before the last byte of a stream whose length is known', async () => {
    const { locks, log } = slowToRelease();
    const app = appOf(
      ...locked(locks, (c) => {
        c.header('content-length', '2');
        return twoParts(c, setTimeout(20));
      }),
    );
    const seen = [];
    for await (const chunk of (await app.request('/')).body)
      seen.push([Buffer.from(chunk).toString(), ...log]);
    expect(seen.at(-1)).toEqual(['k', 'released']);
  });

  test('the answer to HEAD waits for the writer of a short stream', async () => {
    const pause = useFakeTimers();
    const locks = createLocks({ backend: memory() });
    const app = appOf(...locked(locks, (c) => twoParts(c, pause(500))));
    const answered = app.request('/', { method: 'HEAD' }).then(() => locks.inspect('k'));
    await vi.advanceTimersByTimeAsync(600);
    expect((await answered).holders).toEqual([]);
  });

  test.for([
    ['a whole body', (c) => c.text('ok', 200, { 'cache-control': 'max-age=60' })],
    ['204', (c) => c.body(null, 204)],
  ])(
    "a loss that only the release finds is an error, with earlier middleware's headers: %s",
    async ([, handler]) => {
      const { locks } = slowToRelease(() => locks.forceRelease('k'));
      const response = await appOf(cors(), ...locked(locks, handler)).request('/');
      expect([response.status, await response.text()]).toEqual([500, 'lease_lost']);
      expect(response.headers.get('access-control-allow-origin')).toBe('*');
      expect(response.headers.has('cache-control')).toBe(false);
    },
  );

  test('a loss before a stream is returned is an error, and cancels the stream', async () => {
    const { locks } = slowToRelease();
    const cancel = vi.fn();
    const handler = (c) => locks.forceRelease('k').then(() => c.body(new ReadableStream({ cancel })));
    expect(await (await appOf(...locked(locks, handler)).request('/')).text()).toBe('lease_lost');
    expect(cancel).toHaveBeenCalledOnce();
  });

  test.for(['midway', 'at the release'])('a loss %s fails a stream', async (when) => {
    const { locks } = slowToRelease(() => locks.forceRelease('k'));
    const open = Promise.withResolvers();
    const response = await appOf(...locked(locks, (c) => twoParts(c, open.promise))).request('/');
    if (when === 'midway') await locks.forceRelease('k');
    else open.resolve();
    await expect(response.text()).rejects.toMatchObject({ code: 'lease_lost' });
  });

  test("a handler's own failure stands, although its lease was lost", async () => {
    const { locks } = slowToRelease();
    const handler = (c) => locks.forceRelease('k').then(() => c.text('mine', 409));
    const response = await appOf(...locked(locks, handler)).request('/');
    expect([response.status, await response.text()]).toEqual([409, 'mine']);
  });

  test('a handler may use holdFor as well', async () => {
    const { locks, holders } = slowToRelease();
    const handler = (c) => c.var.lease.holdFor(twoParts(c, setTimeout(20)));
    expect(await (await appOf(...locked(locks, handler)).request('/')).text()).toBe('ok');
    expect(await holders()).toBe(0);
  });
});
