import { once } from 'node:events';
import { PassThrough, Readable, Writable } from 'node:stream';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { createLocks, memory } from '../../sdk/index.ts';
import { failsWith } from '../support/lock-checks.ts';

afterEach(() => void vi.useRealTimers());

const client = (options = {}) => createLocks({ backend: memory(), ...options });
const isHeld = async (locks) => (await locks.inspect('k')).holders.length > 0;
const hold = (locks, source, options?) => locks.withLock('k', (lease) => lease.holdFor(source), options);
const iterate = (held) => (held.body ?? held)[Symbol.asyncIterator]();

async function* numbers() {
  yield* [1, 2];
}

/** Each makes a stream that never ends, and calls `cleanUp` when it is cancelled. */
const web = (cleanUp) => new ReadableStream({ pull: (to) => to.enqueue(Buffer.from('x')), cancel: cleanUp });
const ENDLESS = {
  Response: (cleanUp) => new Response(web(cleanUp)),
  'web stream': web,
  'Node stream': (cleanUp) =>
    new Readable({
      objectMode: true,
      read() {
        this.push('x');
      },
      destroy: (error, done) => void Promise.resolve(cleanUp()).then(() => done(error)),
    }),
  'async iterable': (cleanUp) => ({
    [Symbol.asyncIterator]: () => ({ next: async () => ({ value: 'x' }), return: cleanUp }),
  }),
};

describe.each(Object.entries(ENDLESS))('a held %s', (_, endless) => {
  test('that is cancelled cleans up under the lease, and then frees the key', async () => {
    const locks = client();
    const seen = [];
    const source = endless(async () => void seen.push(await isHeld(locks)));
    const reader = iterate(await hold(locks, source));
    await reader.next();
    await reader.return();
    await expect.poll(() => isHeld(locks)).toBe(false);
    expect(seen).toEqual([true]);
  });

  test('fails when the lease is lost, and its source is cancelled', async () => {
    const locks = client();
    const cleanUp = vi.fn();
    const reader = iterate(await hold(locks, endless(cleanUp)));
    await locks.forceRelease('k');
    await expect.poll(() => cleanUp).toHaveBeenCalledOnce();
    await failsWith(reader.next(), 'lease_lost');
  });

  test('that nobody reads is let go after 30 s', async () => {
    vi.useFakeTimers();
    const locks = client();
    const cleanUp = vi.fn();
    const held = await hold(locks, endless(cleanUp));
    await vi.advanceTimersByTimeAsync(29_999);
    expect(await isHeld(locks)).toBe(true);
    await vi.advanceTimersByTimeAsync(1);
    await expect.poll(() => isHeld(locks)).toBe(false);
    expect(cleanUp).toHaveBeenCalledOnce();
    await expect(iterate(held).next()).rejects.toThrow('Nobody read the stream');
  });

  test('fails with closed when the client closes, which frees the key', async () => {
    const backend = memory();
    const locks = client({ backend });
    const held = await hold(
      locks,
      endless(() => {}),
    );
    await locks.close();
    expect(await isHeld(client({ backend }))).toBe(false);
    await failsWith(iterate(held).next(), 'closed');
  });
});

test('each kind comes back as that kind, with what describes it', async () => {
  await using lease = await client().acquire('k');
  const response = lease.holdFor(new Response('é', { status: 201, headers: { a: 'b' } }));
  expect([response.status, response.headers.get('a'), await response.text()]).toEqual([201, 'b', 'é']);
  const fetched = lease.holdFor(await fetch('data:,text'));
  expect([fetched.url, await fetched.text()]).toEqual(['data:,text', 'text']);
  const empty = new Response(null, { status: 204 });
  expect(lease.holdFor(empty)).toBe(empty);
  const web = lease.holdFor(ReadableStream.from(numbers()));
  expect([web instanceof ReadableStream, await Array.fromAsync(web)]).toEqual([true, [1, 2]]);
  expect(await lease.holdFor(Readable.from(numbers())).toArray()).toEqual([1, 2]);
  expect(await lease.holdFor(new PassThrough().end('é')).toArray()).toEqual([Buffer.from('é')]);
  expect(await lease.holdFor(new PassThrough().setEncoding('hex').end('é')).toArray()).toEqual(['c3a9']);
});

test("a source's failure reaches the reader and frees the key, even if no read is pending", async () => {
  const locks = client();
  const error = new Error('The disk failed.');
  const source = new PassThrough();
  const held = await hold(locks, source);
  source.destroy(error);
  expect(await once(held, 'error')).toEqual([error]);
  expect(await isHeld(locks)).toBe(false);

  async function* failing() {
    yield 1;
    throw error;
  }
  await expect(Array.fromAsync(await hold(locks, failing()))).rejects.toBe(error);
  expect(await isHeld(locks)).toBe(false);
});

test('a loss fails a read that is waiting for the source', async () => {
  const locks = client();
  const reading = (await hold(locks, new ReadableStream())).getReader().read();
  await Promise.all([failsWith(reading, 'lease_lost'), locks.forceRelease('k')]);
});

test('a slow source, a steady reader and a holder that is still at work do not count as unread', async () => {
  vi.useFakeTimers();
  const locks = client();
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  async function* slow() {
    await pause(100_000);
    yield* [1, 2, 3];
  }
  const seen = [];
  const reading = (async () => {
    const held = await locks.withLock('k', async (lease) => {
      const stream = lease.holdFor(slow());
      await pause(100_000);
      return stream;
    });
    for await (const _ of held) seen.push(await pause(20_000).then(() => isHeld(locks)));
  })();
  await vi.advanceTimersByTimeAsync(300_000);
  await reading;
  expect([seen, await isHeld(locks)]).toEqual([[true, true, true], false]);
});

test('the key is free once the holder has let go and every stream is over, in any order', async () => {
  const locks = client();
  let streams: AsyncIterable<number>[];
  {
    await using lease = await locks.acquire('k');
    await Array.fromAsync(lease.holdFor(numbers()));
    streams = [lease.holdFor(numbers()), lease.holdFor(numbers())];
    expect(() => lease.detach()).toThrow('cannot be detached');
  }
  for (const stream of streams) {
    expect(await isHeld(locks)).toBe(true);
    await Array.fromAsync(stream);
  }
  expect(await isHeld(locks)).toBe(false);
});

test('a drain waits for a stream, and no longer', async () => {
  const locks = client();
  const held = await hold(locks, numbers());
  const closed = vi.fn();
  const closing = locks.close({ drainMs: Infinity }).then(closed);
  await held.next();
  await new Promise(setImmediate);
  expect(closed).not.toHaveBeenCalled();
  expect(await Array.fromAsync(held)).toEqual([2]);
  await closing;
});

test('with reentrant, a stream is a part of its work, and its reader is not', async () => {
  const locks = client({ reentrant: true });
  async function* nested(lease) {
    await lease.renew();
    yield await locks.withLock('k', ({ fence }) => fence === lease.fence, { waitMs: 0 });
  }
  const held = await locks.withLock('k', () => locks.withLock('k', (lease) => lease.holdFor(nested(lease))));
  expect(await held.next()).toEqual({ done: false, value: true });
  expect(await locks.tryAcquire('k')).toBe(null);
  await held.next();
  expect(await isHeld(locks)).toBe(false);
});

test('holdFor refuses what it cannot hold', async () => {
  const lease = await client().acquire('k');
  for (const bad of [undefined, null, 'text', [1], {}, Promise.resolve(), new Blob([]), new Writable()])
    expect(() => lease.holdFor(bad)).toThrow('holdFor takes a Response');
  const used = new Response('text');
  await used.text();
  expect(() => lease.holdFor(used)).toThrow('nothing else is reading');
  await lease.release();
  const cancel = vi.fn();
  expect(() => lease.holdFor(new ReadableStream({ cancel }))).toThrow('was released');
  expect(cancel).toHaveBeenCalledOnce();
});

test.each(['withLock', 'singleflight'])('a generator as the work of %s is invalid', async (call) => {
  const locks = client();
  await failsWith(
    locks[call]('k', () => numbers()),
    'invalid',
  );
  // The function itself is refused without a wait for the key.
  await locks.acquire('k', { waitMs: 0 });
  for (const work of [numbers, numbers.bind(null), function* () {}])
    await failsWith(locks[call]('k', work), 'invalid');
});
