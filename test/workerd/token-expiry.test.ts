import { env, exports } from 'cloudflare:workers';
import { expect, test } from 'vitest';
import { signToken } from '../../src/server/token.ts';
import { frames, HOUR_MS, routes } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

const LASTS_MS = 20_000;
const EXPIRED = { status: 'unauthorized', message: expect.stringContaining('expired') };

/** A key, and ways to it with a token that expires before a silent waiter would be passed over. */
async function withToken() {
  const lock = keyObject(Math.ceil((Date.now() + HOUR_MS) / 1000) * 1000);
  const untilMs = lock.clock.nowMs + LASTS_MS;
  const token = await signToken({ prefix: lock.key, admin: false, untilMs }, env.HERDLOCK_TOKEN);
  const fetcher = (url, init) => exports.default.fetch(url, init);
  const headers = { upgrade: 'websocket', authorization: `Bearer ${token}` };
  const { webSocket } = await fetcher(`https://locks.test/v1/socket?key=${lock.key}`, { headers });
  webSocket.accept();
  return { lock, untilMs, socket: frames(webSocket), http: routes('https://locks.test', token, fetcher) };
}

test.each([
  ['acquire-for-me', {}, 'locked'],
  ['acquire-for-any', { done: true, value: 'private' }, 'done'],
])(
  '%s is answered up to the last millisecond of its token and no later, through hibernation',
  async (op, ending, status) => {
    for (const [earlyMs, reply] of [
      [1, { status }],
      [0, EXPIRED],
    ]) {
      const { lock, untilMs, socket } = await withToken();
      const held = await lock.post('acquire-for-me', { ttlMs: HOUR_MS });
      await socket.ask(op, { waitMs: HOUR_MS });
      await lock.evict();
      lock.clock.nowMs = untilMs - earlyMs;
      await lock.post('release', { ...held, ...ending });
      expect(await socket.next()).toMatchObject({ ref: 1, ...reply });
      expect((await lock.status()).holders).toHaveLength(reply.status === 'locked' ? 1 : 0);
    }
  },
);

test('a wait over HTTP gets no grant after its token, even if the alarm is late', async () => {
  const { lock, untilMs, http } = await withToken();
  const held = await lock.post('acquire-for-me', { ttlMs: HOUR_MS });
  const waiting = http.send('acquire-for-me', { key: lock.key });
  await expect.poll(lock.status).toMatchObject({ waiting: 1 });
  lock.clock.nowMs = untilMs;
  await lock.post('release', held);
  expect(await waiting).toEqual({ code: 401, ...EXPIRED });
  expect((await lock.status()).holders).toEqual([]);
});

test('an expired socket can do nothing, and its lease lasts as long as it was promised', async () => {
  const { lock, untilMs, socket } = await withToken();
  const { id } = await socket.ask('acquire-for-me', { shared: true, ttlMs: 60_000, graceMs: 0 });
  await lock.evict();
  lock.clock.nowMs = untilMs;
  expect(await socket.ask('renew', { id })).toEqual({ ref: 2, ...EXPIRED });
  expect(await socket.ask('acquire-for-me', { id, shared: true })).toEqual({ ref: 3, ...EXPIRED });
  expect(await socket.ask('acquire-for-any', { shared: true })).toEqual({ ref: 4, ...EXPIRED });
  expect(await socket.ask('release', { id, done: true })).toEqual({ ref: 5, ...EXPIRED });
  expect((await lock.status()).holders).toMatchObject([{ expiresInMs: 60_000 - LASTS_MS }]);
});
