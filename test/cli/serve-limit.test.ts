import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { Agent, get } from 'node:http';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { KEY_FOLDER } from '../../cli/serve/config.ts';
import { createLocks, edge } from '../../sdk/index.ts';
import { DROPPED_ALARMS_FILE } from '../../src/hosts/cloudflare/local/dropped-alarms.ts';
import { herdlock } from './herdlock.ts';
import { inBatches, killWorkerd, LONG_MS, named, served, statusesOf } from './served.ts';

const REFUSAL = {
  status: 'queue_full',
  message: expect.stringMatching(/limit of \d+ open files .*ulimit -n/s),
};

function keysAllowed(service) {
  return Number(/open files allows (\d+) keys/.exec(service.output())[1]);
}

/** Returns `{ status: 'open' }`, or the refusal. */
function openSocket({ url, token }, key) {
  const socket = new WebSocket(`${url}/v1/socket?key=${key}`, {
    headers: { authorization: `Bearer ${token}` },
  });
  socket.on('error', () => {});
  onTestFinished(() => socket.terminate());
  return Promise.race([
    once(socket, 'open').then(() => ({ status: 'open', socket })),
    once(socket, 'unexpected-response').then(([request, response]) =>
      json(response).finally(() => request.socket.destroy()),
    ),
  ]);
}

test('under a limit of 1024 it holds as many keys as it announced, refuses more, and keeps them all', async () => {
  const service = await served({ openFiles: 1024 });
  const allowed = keysAllowed(service);
  expect(allowed).toBe(84);
  const replies = await inBatches(named('key', allowed + 100), service.acquire);
  const leases = replies.filter(({ status }) => status === 'locked');
  expect(leases).toHaveLength(allowed);
  expect(replies.filter((reply) => !leases.includes(reply))).toMatchObject(Array(100).fill(REFUSAL));
  expect(statusesOf(await inBatches(leases, ({ key }) => openSocket(service, key)))).toEqual(['open']);

  expect(await openSocket(service, 'another')).toMatchObject(REFUSAL);
  expect(statusesOf(await inBatches(named('other', 100), service.status))).toEqual(['ok']);
  expect(await service.acquire(leases[0].key)).toMatchObject({ status: 'timeout' });
  expect(statusesOf(await inBatches(leases, service.renew))).toEqual(['renewed']);
  expect(service.output()).toContain('"event":"refused","status":"queue_full"');
  expect(service.output()).not.toMatch(/workerd ended|"event":"error"/);
});

test('under a limit of 1024, a full service has room for the HTTP connections of a busy client', async () => {
  const service = await served({ openFiles: 1024 });
  const leases = await inBatches(named('key', keysAllowed(service)), service.acquire);
  expect(statusesOf(await inBatches(leases, ({ key }) => openSocket(service, key)))).toEqual(['open']);
  const agent = new Agent();
  onTestFinished(() => agent.destroy());
  // A response that nobody reads keeps its connection open.
  const options = { agent, headers: { connection: 'keep-alive' } };
  await inBatches(named('connection', 200), () => once(get(`${service.url}/healthz`, options), 'response'));

  expect(statusesOf(await inBatches(named('other', 24), service.status))).toEqual(['ok']);
  expect(service.output()).not.toMatch(/workerd ended|Too many open files|"event":"error"/);
});

test('a refusal is no busy key and leads to no failsafe, and a release makes room at once', async () => {
  const service = await served({ openFiles: 384 });
  const leases = await inBatches(named('key', keysAllowed(service)), service.acquire);
  const locks = createLocks({ backend: edge({ url: service.url, token: service.token }), failsafe: 'grant' });
  onTestFinished(() => locks.close());
  await expect(locks.acquire('new')).rejects.toMatchObject({ code: 'queue_full', message: REFUSAL.message });
  for (const options of [{}, { maxQueue: 0, waitMs: 1000 }])
    await expect(locks.tryAcquire('new', options)).rejects.toMatchObject({ code: 'queue_full' });
  const env = { HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token };
  const run = await herdlock(['run', 'new', '--wait', '0', '--', 'echo', 'ran'], { env }).ended;
  expect(run).toEqual({ code: 69, stdout: '', stderr: REFUSAL.message });

  await service.release(leases[0]);
  for (const key of named('passing', 40)) {
    expect(await service.release(await service.acquire(key))).toMatchObject({ status: 'released' });
  }
  expect(await locks.acquire('new', { ttlMs: LONG_MS })).toMatchObject({ scope: 'global' });
});

test('leases that run out make room, although nothing reaches their keys again', async () => {
  const service = await served({ openFiles: 384 });
  for (const key of named('key', 2 * keysAllowed(service))) {
    await expect
      .poll(() => service.call('acquire-for-me', { key, ttlMs: 100 }))
      .toMatchObject({ status: 'locked' });
  }
});

test('the sockets of one key are bounded too, and closing them makes room', async () => {
  const service = await served({ openFiles: 384 });
  const opened = await inBatches(Array(128).fill('crowd'), (key) => openSocket(service, key));
  expect(statusesOf(opened)).toEqual(['open', 'queue_full']);
  expect(await service.acquire('new')).toMatchObject(REFUSAL);
  for (const { socket } of opened) socket?.terminate();
  await expect.poll(() => service.acquire('new')).toMatchObject({ status: 'locked' });
  expect(service.output()).not.toContain('workerd ended');
});

test('after a crash, new keys do not take the places of those that were held', async () => {
  const service = await served({ openFiles: 384 });
  const leases = await inBatches(named('key', keysAllowed(service)), service.acquire);
  await killWorkerd(service);
  expect(statusesOf(await inBatches(named('new', 16), service.acquire))).toEqual(['queue_full']);
  expect(statusesOf(await inBatches(leases, ({ key }) => openSocket(service, key)))).toEqual(['open']);
});

test('a folder with more held keys than the limit allows keeps them all', async () => {
  const first = await served();
  const leases = await inBatches(named('key', 135), first.acquire);
  await first.kill();
  const service = await served({ dataDir: first.dataDir, openFiles: 384 });
  expect(statusesOf(await inBatches([...leases, ...leases], service.renew))).toEqual(['renewed']);
  expect(await service.acquire('new')).toMatchObject(REFUSAL);
  expect(service.output()).not.toMatch(/workerd ended|"event":"error"/);
});

test('it starts with more overdue alarms than it can open objects for, and alarms work again', async () => {
  const first = await served();
  const leases = await inBatches(named('key', 180), first.acquire);
  // Only an alarm at the end of the shorter lease will let a waiter in.
  await first.call('acquire-for-me', { key: 'shared', limit: 2, ttlMs: LONG_MS });
  await first.call('acquire-for-me', { key: 'shared', limit: 2, ttlMs: 5000 });
  await first.kill();
  const schedule = new DatabaseSync(join(first.dataDir, KEY_FOLDER, 'metadata.sqlite'));
  expect(schedule.prepare('UPDATE _cf_ALARM SET scheduled_time = 1').run().changes).toBe(181);
  schedule.close();

  const service = await served({ dataDir: first.dataDir, openFiles: 384 });
  await service.status('shared');
  expect(await service.call('acquire-for-me', { key: 'shared', limit: 2, waitMs: 120_000 })).toMatchObject({
    status: 'locked',
  });
  expect(statusesOf(await inBatches(leases, service.renew))).toEqual(['renewed']);
  await expect.poll(() => readdirSync(join(first.dataDir, KEY_FOLDER))).not.toContain(DROPPED_ALARMS_FILE);
  expect(service.output()).not.toContain('workerd ended');
});

test('a limit that allows no key stops it at the start', async () => {
  await expect(served({ openFiles: 100 })).rejects.toThrow(
    /69: herdlock: The limit of 100 open files is too low/,
  );
});
