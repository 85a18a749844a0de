import { Hono } from 'hono';
import { expect, onTestFinished, test, vi } from 'vitest';
import { lock as expressLock } from '../../sdk/express.ts';
import { lock } from '../../sdk/hono.ts';
import { createLocks, memory } from '../../sdk/index.ts';
import { testBackend } from '../../sdk/testing.ts';

const key = () => 'k';
const holders = async (locks) => (await locks.inspect('k')).holders.length;
const appOn = (locks, options, handler = (c) => c.text('ran')) =>
  new Hono().get('/', lock(locks, { key, ...options }), handler);

test.for([lock, expressLock])('bad options are refused when the middleware is made', (make) => {
  const locks = createLocks({ backend: memory() });
  expect(() => make({ key })).toThrow('locks must be the result of createLocks()');
  expect(() => make(locks)).toThrow('options must be a plain object');
  expect(() => make(locks, { key: 'k' })).toThrow('key must be a function');
  expect(() => make(locks, { key }, {})).toThrow('handler must be a function');
  expect(() => make(locks, { key, timeout: 5 })).toThrow('unknown field "timeout"');
  expect(() => make(locks, { key, signal: AbortSignal.abort() })).toThrow('unknown field "signal"');
  expect(() => make(locks, { key, limit: 2, weight: 3 })).toThrow('weight must be at most limit');
});

test('a full queue, an outage and a closed client each get 503', async () => {
  const backend = testBackend();
  const locks = createLocks({ backend });
  const app = appOn(locks, { maxQueue: 0 });
  const statuses = [];
  for (const step of [() => locks.acquire('k'), () => backend.setReachable(false), () => locks.close()]) {
    await step();
    statuses.push((await app.request('/')).status);
  }
  expect(statuses).toEqual([503, 503, 503]);
});

test('the key may come from a promise', async () => {
  const app = appOn(createLocks({ backend: memory() }), { key: async () => 'late' }, (c) =>
    c.text(c.var.lease.key),
  );
  expect(await (await app.request('/')).text()).toBe('late');
});

test('the options may be a function of the request, which gives the key or a function for it', async () => {
  const locks = createLocks({ backend: memory() });
  await locks.acquire('k', { shared: true });
  const options = async (c) => ({
    key: c.req.method === 'GET' ? 'k' : key,
    shared: c.req.method === 'GET',
    waitMs: 0,
  });
  const app = new Hono().all(
    '/',
    lock(locks, options, (c) => c.text('ran')),
  );
  expect((await app.request('/')).status).toBe(200);
  expect((await app.request('/', { method: 'PUT' })).status).toBe(503);
});

test.for([
  [{ key: () => undefined }, 'The result of key() must be'],
  [{ key: () => [] }, 'The result of key() must be a list'],
  [{ key: () => ['k', null] }, 'The result of key().1 must be'],
  [() => ({}), 'key must be'],
  [() => ({ key: 'k', timeout: 5 }), 'unknown field "timeout"'],
  [() => undefined, 'The result of options() must be a plain object'],
])(
  'only null skips the lock, and anything else that is no key is an error (%#)',
  async ([options, message]) => {
    const app = new Hono()
      .get(
        '/',
        lock(createLocks({ backend: memory() }), options, (c) => c.text('ran')),
      )
      .onError((error, c) => c.text(error.message, 500));
    expect(await (await app.request('/')).text()).toContain(message);
  },
);

test('a whole response comes after the release, whether or not its body is read', async () => {
  const locks = createLocks({ backend: memory() });
  await appOn(locks).request('/');
  expect(await holders(locks)).toBe(0);
});

test('a short stream of strings, which works on Node without the lock, works behind it', async () => {
  const body = ReadableStream.from(['té', new TextEncoder().encode('a')]);
  const response = await appOn(createLocks({ backend: memory() }), {}, (c) => c.body(body)).request('/');
  expect([response.status, await response.text()]).toEqual([200, 'téa']);
});

test('a body that fails frees the key, and fails for its reader too', async () => {
  const locks = createLocks({ backend: memory() });
  const body = new ReadableStream({
    pull: (controller) => controller.error(new Error('The source failed.')),
  });
  const response = await appOn(locks, {}, (c) => c.body(body)).request('/');
  await expect(response.text()).rejects.toThrow('The source failed.');
  await expect.poll(() => holders(locks)).toBe(0);
});

test('a long body that is dropped unread does not keep the key for ever', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const locks = createLocks({ backend: memory() });
  let chunks = 0;
  const body = new ReadableStream({
    pull: (controller) => (++chunks < 100 ? controller.enqueue(new Uint8Array(1)) : controller.close()),
  });
  void appOn(locks, {}, (c) => c.body(body)).request('/');
  await vi.advanceTimersByTimeAsync(29_000);
  expect([await holders(locks), chunks < 20]).toEqual([1, true]);
  await vi.advanceTimersByTimeAsync(2000);
  expect([await holders(locks), chunks]).toEqual([0, 100]);
});

test('a stream in answer to HEAD holds the key until its writer is done', async () => {
  const locks = createLocks({ backend: memory() });
  const { readable, writable } = new TransformStream();
  const app = appOn(locks, {}, (c) => c.body(readable));
  expect((await app.request('/', { method: 'HEAD' })).status).toBe(200);
  const writer = writable.getWriter();
  for (let chunks = 0; chunks < 50; chunks++) await writer.write(new Uint8Array(1));
  expect(await holders(locks)).toBe(1);
  await writer.close();
  await expect.poll(() => holders(locks)).toBe(0);
});
