import { expect, test } from 'vitest';
import { HOUR_MS, newId, newKey } from '../support/wire.ts';
import { refusal, served } from './served.ts';

const { post, raw, open, status, untilWaiting, output } = await served();
const long = { ttlMs: HOUR_MS };

/** Sockets on one new key. The first holds it. */
async function crowd(count, terms = {}, key = newKey()) {
  const sockets = await Promise.all(Array.from({ length: count }, () => open(key)));
  return { key, sockets, held: await sockets[0].ask('acquire-for-me', { ...long, ...terms }) };
}

test('a reply is the HTTP reply plus the ref, be that a number or a string', async () => {
  const { key, sockets, held } = await crowd(1, {}, '\ufeff a+b&c=%2F/🔒\0');
  const { id, fence } = held;
  const lease = { key, id, fence, ttlMs: HOUR_MS, validForMs: HOUR_MS };
  expect(held).toEqual({ ref: 1, status: 'locked', ...lease });
  expect(await sockets[0].ask('renew', { ref: '1', id })).toEqual({ ref: '1', status: 'renewed', ...lease });
  expect((await status(key)).holders).toMatchObject([{ fence }]);
  expect(await sockets[0].ask('release', { ref: 0, id })).toEqual({ ref: 0, status: 'released' });
  expect(await sockets[0].ask('renew', { ref: '', id })).toMatchObject({ ref: '', status: 'not_held' });
});

test('waiters hear their position, and a release tells only the next', async () => {
  const { sockets, held } = await crowd(3);
  const [holder, second, third] = sockets;
  expect(await second.ask('acquire-for-me', long)).toEqual({ ref: 1, status: 'queued', position: 1 });
  expect(await third.ask('acquire-for-any')).toEqual({ ref: 1, status: 'queued', position: 2 });
  await holder.ask('release', { id: held.id });
  const { ref, status, id } = await second.next();
  expect([ref, status]).toEqual([1, 'locked']);
  await second.ask('release', { id, done: true, value: 7 });
  expect(await third.next()).toEqual({ ref: 1, status: 'done', key: held.key, value: 7 });
});

test('a wait ends by its deadline, and may be asked for again with the same id', async () => {
  const { sockets } = await crowd(2);
  const id = newId();
  await sockets[1].ask('acquire-for-me', { id, waitMs: 50 });
  expect(await sockets[1].next()).toMatchObject({ ref: 1, status: 'timeout' });
  expect(await sockets[1].ask('acquire-for-me', { id })).toMatchObject({ status: 'queued' });
});

test('a holder is told when its lease runs out', async () => {
  const { sockets, held } = await crowd(1, { ttlMs: 100 });
  expect(await sockets[0].next()).toEqual({ status: 'lost', id: held.id, reason: 'expired' });
});

test('renew moves a lease, with its notices and its grace, to the socket that it came on', async () => {
  const { key, sockets, held } = await crowd(2, { graceMs: 0 });
  await sockets[1].ask('renew', { id: held.id });
  await sockets[0].close();
  expect(await post('force-release', { key })).toEqual({ status: 'released', count: 1 });
  expect(await sockets[1].next()).toEqual({ status: 'lost', id: held.id, reason: 'forced' });
});

test.for(['close', 'terminate'])('after %s(), a waiter is gone and a holder can resume', async (how) => {
  const { key, sockets, held } = await crowd(2);
  await sockets[0].ask('acquire-for-me', { waitMs: HOUR_MS });
  sockets[0].socket[how]();
  await sockets[0].closed;
  await untilWaiting(key, 0);
  expect(await sockets[1].ask('renew', { id: held.id })).toMatchObject({
    status: 'renewed',
    fence: held.fence,
  });
  expect(output()).not.toMatch(/uncaught|"error"/i);
});

test.for([0, 100])(
  'with graceMs %i, a cut connection hands the key on long before the TTL',
  async (graceMs) => {
    const { sockets } = await crowd(2, { graceMs });
    await sockets[1].ask('acquire-for-me');
    sockets[0].socket.terminate();
    expect(await sockets[1].next()).toMatchObject({ status: 'locked' });
  },
);

test('a bad frame gets invalid, with its ref if it has one, and the socket and its lease stay', async () => {
  const { sockets, held } = await crowd(1, { graceMs: 0 });
  const [client] = sockets;
  const { id } = held;
  for (const [frame, cause] of [
    ['', 'JSON'],
    ['PING', 'JSON'],
    ['[]', 'object'],
    [Buffer.from('{}'), 'binary'],
    [{ op: 'release', id }, 'ref'],
    [{ op: 'release', id, ref: {} }, 'ref'],
    [{ ref: 1 }, 'op'],
    [{ ref: 2, op: 'force-release' }, 'op'],
    [{ ref: 3, op: 'release' }, 'id'],
    [{ ref: 4, op: 'release', id, key: 'another' }, 'key'],
    [{ ref: 5, op: 'release', id, value: 1 }, 'done'],
    [{ ref: 6, op: 'acquire-for-me', ttl: 500 }, '"ttl"'],
  ]) {
    const reply = await client.say(frame.constructor === Object ? JSON.stringify(frame) : frame);
    const ref = typeof frame.ref === 'number' ? frame.ref : undefined;
    expect(reply).toEqual({ ref, status: 'invalid', message: expect.stringContaining(cause) });
  }
  expect(await client.say('ping')).toBe('pong');
  expect(await client.ask('renew', { id })).toMatchObject({ status: 'renewed' });
});

test('the socket route says so when it gets no key or no upgrade', async () => {
  await expect(open('')).rejects.toThrow('400');
  expect(await raw('/v1/socket?key=a')).toEqual(refusal(400, 'invalid', 'Upgrade'));
});
