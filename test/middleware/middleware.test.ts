import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import express4 from 'express4';
import { Hono } from 'hono';
import { describe, expect, onTestFinished, vi } from 'vitest';
import { lock } from '../../sdk/hono.ts';
import { memory } from '../../sdk/index.ts';
import { test } from '../support/lock-test.ts';
import { expressApp } from './express-app.ts';
import { honoApp } from './hono-app.ts';
import { startServers } from './servers.ts';
import { createStage } from './stage.ts';

const { locks, listen, workerUrl } = await startServers('test/middleware/worker.ts');
const urls = {};
for (const form of ['handler', 'plain']) {
  urls[`Express 5, ${form} form`] = await listen(expressApp(express, locks, createStage(), form));
  urls[`Express 4, ${form} form`] = await listen(expressApp(express4, locks, createStage(), form));
  urls[`Hono on Node, ${form} form`] = await listen(
    getRequestListener(honoApp(lock, locks, createStage(), form).fetch),
  );
  urls[`Hono in workerd, ${form} form`] = `${workerUrl}/${form}`;
}

const holders = async (key) => (await locks.inspect(key)).holders.length;
const waiting = async (key) => (await locks.inspect(key)).waiting;

/** workerd does not notice a plain close until it next writes, and it notices a reset at once. */
const hangUp = (caller) => caller.socket.resetAndDestroy();

function callerOf(url) {
  const get = (route, key, init?) => fetch(`${url}/${route}?key=${key}`, init);
  return {
    get,
    notes: async (key) => (await get('notes', key)).json(),
    /** Sends a request on a connection of its own. */
    dial: (route, key) =>
      request(`${url}/${route}?key=${key}`, { agent: false })
        .on('error', () => {})
        .end(),
  };
}

describe.for(Object.keys(urls))('%s', (name) => {
  const { get, notes, dial } = callerOf(urls[name]);

  test('thirty requests at once lose no update', async ({ key }) => {
    const counts = await Promise.all(
      Array.from({ length: 30 }, async () => (await get('count', key)).json()),
    );
    expect(new Set(counts).size).toBe(30);
    await expect.poll(() => holders(key)).toBe(0);
  });

  test('the handler gets the lease, and its response arrives as it made it', async ({ key }) => {
    const response = await get('lease', key, { headers: { 'accept-encoding': 'identity' } });
    const text = await response.text();
    expect(JSON.parse(text)).toMatchObject({ key, fence: expect.any(Number), scope: 'global' });
    expect([response.status, Object.fromEntries(response.headers)]).toMatchObject([
      201,
      { 'x-own': 'kept', 'content-type': /json/, 'content-length': `${text.length}` },
    ]);
  });

  test('an error, an empty body and an answer to HEAD each free the key', async ({ key }) => {
    expect(await (await get('throw', key)).text()).toBe('The handler failed.');
    expect((await get('empty', key)).status).toBe(204);
    expect((await get('count', key, { method: 'HEAD' })).status).toBe(200);
    expect(await (await get('count', key)).json()).toBe(2);
  });

  test('a busy key gets 503 with Retry-After, and the handler does not run', async ({ key }) => {
    await using _ = await locks.acquire(key);
    const response = await get('impatient', key);
    expect([response.status, response.headers.get('retry-after')]).toEqual([503, '1']);
    expect(await response.text()).toBe('This is busy or unavailable. Try again shortly.\n');
  });

  test("a bad key goes to the application's error handler", async () => {
    const response = await get('count', '');
    expect([response.status, await response.text()]).toEqual([500, expect.stringMatching(/key\(\) must be/)]);
  });

  test('a streamed response holds the key to its end', async ({ key }) => {
    const response = await get('stream', key);
    const next = get('count', key);
    await expect.poll(() => waiting(key)).toBe(1);
    await get('open', key);
    expect(await response.text()).toMatch(/^first +last$/);
    expect(await (await next).json()).toBe(2);
  });

  test('a caller that hangs up leaves the queue', async ({ key }) => {
    const lease = await locks.acquire(key);
    const caller = dial('slow', key);
    await expect.poll(() => waiting(key)).toBe(1);
    hangUp(caller);
    await expect.poll(() => waiting(key)).toBe(0);
    await lease.release();
    expect([await (await get('count', key)).json(), await notes(key)]).toEqual([1, []]);
  });

  test.for(['slow', 'stream'])(
    'after a hang-up, /%s keeps the key until it is done',
    async (route, { key }) => {
      const caller = dial(route, key);
      if (route === 'stream') await once(caller, 'response');
      else await expect.poll(() => notes(key)).toContain('started');
      hangUp(caller);
      await expect.poll(() => notes(key)).toContain('hung up');
      const next = get('count', key);
      await expect.poll(() => waiting(key)).toBe(1);
      await get('open', key);
      // This poll gives up sooner than the default afterHangUpMs, which therefore is not what frees the key.
      await expect.poll(() => waiting(key)).toBe(0);
      expect(await (await next).json()).toBe(2);
    },
  );

  test('afterHangUpMs does not count before the response has begun', async ({ key }) => {
    const caller = dial('slow-to-begin', key);
    await expect.poll(() => notes(key)).toContain('started');
    hangUp(caller);
    await expect.poll(() => notes(key)).toContain('hung up');
    const next = get('count', key);
    await expect.poll(() => waiting(key)).toBe(1);
    await get('open', key);
    expect(await (await next).json()).toBe(2);
  });

  test("a lost lease goes to the application's error handler, without the handler's headers", async ({
    key,
  }) => {
    const response = await get('lost', key);
    expect([response.status, response.headers.get('set-cookie')]).toEqual([500, null]);
    expect(await response.text()).toContain(`Lock "${key}"`);
  });

  test('key may return several keys', async ({ key }) => {
    expect(await (await get('several', key)).json()).toEqual([[key, `${key}-too`], 1]);
    expect([await holders(key), await holders(`${key}-too`)]).toEqual([0, 0]);
  });

  test('a key of null skips the lock', async ({ key }) => {
    expect(await (await get('skipped', key)).json()).toEqual({ hasLease: false });
  });

  test('a handler that never ends its response to a caller who has gone is told, and loses the key', async ({
    key,
  }) => {
    const caller = dial('stuck', key);
    await expect.poll(() => notes(key)).toEqual(['started']);
    hangUp(caller);
    await expect.poll(() => holders(key)).toBe(0);
    expect(await notes(key)).toEqual(['started', 'lease_lost']);
    await get('open', key);
  });

  test('an endless stream ends after its caller has gone', async ({ key }) => {
    const caller = dial('endless', key);
    await once(caller, 'response');
    hangUp(caller);
    await expect.poll(() => holders(key)).toBe(0);
    await expect.poll(() => notes(key)).toEqual(['stopped']);
  });

  test("a lost lease aborts the handler's signal", async ({ key }) => {
    const caller = dial('stuck', key);
    await expect.poll(() => notes(key)).toEqual(['started']);
    await locks.forceRelease(key);
    await expect.poll(() => notes(key)).toEqual(['started', 'lease_lost']);
    hangUp(caller);
    await get('open', key);
  });
});

describe.for(Object.keys(urls).filter((name) => name.startsWith('Express')))('%s', (name) => {
  const { get, notes, dial } = callerOf(urls[name]);

  test('a caller that hung up before the middleware takes no lock', async ({ key }) => {
    const caller = dial('dawdle', key);
    await expect.poll(() => notes(key)).toEqual(['arrived']);
    hangUp(caller);
    await expect.poll(() => notes(key)).toContain('passed on');
    await get('count', key);
    expect(await notes(key)).toEqual(['arrived', 'passed on']);
  });

  test('a hang-up reaches a request that is pipelined behind another', async ({ key }) => {
    const socket = connect(new URL(urls[name]).port, '127.0.0.1');
    for (const path of [`slow?key=${key}-first`, `endless?key=${key}`])
      socket.write(`GET /${path} HTTP/1.1\r\nHost: localhost\r\n\r\n`);
    await expect.poll(() => holders(key)).toBe(1);
    socket.destroy();
    await expect.poll(() => holders(key)).toBe(0);
    await get('open', `${key}-first`);
  });

  test('twenty pipelined requests all leave the queue, and Node prints no warning', async ({ key }) => {
    const warn = vi.spyOn(process, 'emitWarning');
    onTestFinished(() => warn.mockRestore());
    await using _ = await locks.acquire(key);
    const socket = connect(new URL(urls[name]).port, '127.0.0.1');
    socket.write(`GET /count?key=${key} HTTP/1.1\r\nHost: localhost\r\n\r\n`.repeat(20));
    await expect.poll(() => waiting(key)).toBe(20);
    socket.destroy();
    await expect.poll(() => waiting(key)).toBe(0);
    expect(warn).not.toHaveBeenCalled();
  });
});

test('a nested call that never ends after a hang-up is told, and loses the key', async ({ connect, key }) => {
  const nesting = connect({ backend: memory(), reentrant: true });
  const caller = new AbortController();
  const nested = [];
  const app = new Hono().get('/', lock(nesting, { key: () => key, afterHangUpMs: 0 }), async (c) => {
    nested.push(await nesting.acquire(key));
    expect(nested[0].fence).toBe(c.var.lease.fence);
    caller.abort();
    return c.body(new ReadableStream());
  });
  await app.request('/', { signal: caller.signal });
  await expect.poll(() => nested[0].signal.aborted).toBe(true);
  expect(nested[0].signal.reason).toMatchObject({
    code: 'lease_lost',
    message: expect.stringContaining('afterHangUpMs'),
  });
  expect((await nesting.inspect(key)).holders).toEqual([]);
});
