// A socket outlives a deploy: the object hibernates, and wakes with other code or other secrets.
import { runInDurableObject } from 'cloudflare:test';
import { env, exports } from 'cloudflare:workers';
import { expect, onTestFinished, test } from 'vitest';
import service from '../../src/hosts/cloudflare/worker.ts';
import { PASS_PROTOCOL, PROTOCOL } from '../../src/protocol/subprotocols.ts';
import { RECHECK_AFTER_MS } from '../../src/server/key/admission.ts';
import { signToken } from '../../src/server/token.ts';
import { frames, HOUR_MS, routes } from '../support/wire.ts';
import { keyObject } from './key-object.ts';

const KEPT = env.HERDLOCK_TOKEN;
const OTHER = 'the-other-secret';
const REMOVED = { status: 'unauthorized', message: expect.stringContaining('removed from HERDLOCK_TOKEN') };

function deployed(secrets) {
  env.HERDLOCK_TOKEN = secrets;
  onTestFinished(() => Object.assign(env, { HERDLOCK_TOKEN: KEPT }));
  const lock = keyObject();
  const onSockets = (work) =>
    runInDurableObject(env.LOCKS.getByName(lock.key), (_, state) => state.getWebSockets().map(work));
  return {
    ...lock,
    async deploy(next) {
      env.HERDLOCK_TOKEN = next;
      await lock.evict();
    },
    /** With `routerSecrets`, the router has other secrets than the object. */
    async openWith(token, routerSecrets = undefined) {
      const request = new Request(`https://locks.test/v1/socket?key=${lock.key}`, {
        headers: { upgrade: 'websocket', authorization: `Bearer ${token}` },
      });
      const { webSocket } = await (routerSecrets
        ? service.fetch(request, { LOCKS: env.LOCKS, HERDLOCK_TOKEN: routerSecrets })
        : exports.default.fetch(request));
      webSocket.accept();
      return { ...frames(webSocket), sendRaw: (frame) => webSocket.send(JSON.stringify(frame)) };
    },
    attachments: () => onSockets((socket) => socket.deserializeAttachment()),
    rewrite: (change) =>
      onSockets((socket) => socket.serializeAttachment(change(socket.deserializeAttachment()))),
  };
}

test('a watch hears nothing more once its secret is removed', async () => {
  const lock = deployed(`${KEPT},${OTHER}`);
  const watching = await lock.open('watch', OTHER);
  expect(await watching.next()).toMatchObject({ status: 'ok' });
  await lock.deploy(KEPT);
  await lock.post('acquire-for-me');
  expect(await watching.next()).toEqual(REMOVED);
  await watching.closed;
});

/** An attachment with one waiter, in format 1. */
const formatOne = (key, name, nowMs) => ({
  name,
  key,
  heardAtMs: nowMs,
  untilMs: undefined,
  waiters: [
    {
      id: 'a-waiter-from-format-one',
      owner: null,
      weight: 1,
      limit: 1,
      ttlMs: 10_000,
      graceMs: null,
      minHoldMs: 0,
      mode: 'me',
      place: 0,
      sinceMs: nowMs,
      deadlineMs: nowMs + 30_000,
      to: { socket: name, ref: 7 },
    },
  ],
});

test.for([
  ['the secret', async () => OTHER],
  [
    'a token that it signed',
    () => signToken({ prefix: '', admin: false, untilMs: Date.now() + HOUR_MS }, OTHER),
  ],
])(
  'a socket opened with %s is refused once the secret is removed, and keeps its lease',
  async ([, token]) => {
    const lock = deployed(`${KEPT},${OTHER}`);
    const [socket, bystander] = [await lock.openWith(await token()), await lock.openWith(KEPT)];
    const { id } = await socket.ask('acquire-for-me', { ttlMs: 60_000 });
    await lock.deploy(`a-third-secret,${OTHER},${KEPT}`);
    expect(await socket.ask('renew', { id })).toMatchObject({ status: 'renewed' });
    expect(JSON.stringify(await lock.attachments())).not.toContain(OTHER);

    await lock.deploy(KEPT);
    for (const op of ['renew', 'release', 'acquire-for-me'])
      expect(await socket.ask(op, { id })).toMatchObject(REMOVED);
    expect(await bystander.ask('acquire-for-me', { waitMs: 0 })).toMatchObject({ status: 'timeout' });
    await lock.post('force-release');
    expect(await socket.next()).toMatchObject({ status: 'lost', id });
  },
);

test('a socket opened with a pass is refused once the secret behind the pass is removed', async () => {
  const lock = deployed(`${KEPT},${OTHER}`);
  const fetcher = (url, init) => exports.default.fetch(url, init);
  const { pass } = await routes('https://locks.test', OTHER, fetcher).post('pass', { key: lock.key });
  const headers = { upgrade: 'websocket', 'sec-websocket-protocol': `${PROTOCOL}, ${PASS_PROTOCOL}${pass}` };
  const { webSocket } = await fetcher(`https://locks.test/v1/socket?key=${lock.key}`, { headers });
  webSocket.accept();
  const socket = frames(webSocket);
  expect(await socket.ask('acquire-for-me')).toMatchObject({ status: 'locked' });
  await lock.deploy(KEPT);
  expect(await socket.ask('acquire-for-me')).toMatchObject(REMOVED);
});

test('a socket is refused once every secret is removed', async () => {
  const lock = deployed(KEPT);
  const socket = await lock.openWith(KEPT);
  await lock.deploy(undefined);
  expect(await socket.ask('acquire-for-me')).toMatchObject(REMOVED);
});

test.for([
  ['acquire-for-me', {}],
  ['acquire-for-any', { done: true, value: 'private' }],
])('a waiting %s gets no grant and no value after its secret is removed', async ([op, ending]) => {
  const lock = deployed(`${KEPT},${OTHER}`);
  const held = await lock.post('acquire-for-me');
  const socket = await lock.openWith(OTHER);
  await socket.ask(op);
  await lock.deploy(KEPT);
  await lock.post('release', { ...held, ...ending });
  expect(await socket.next()).toEqual({ ref: 1, ...REMOVED });
  expect((await lock.status()).holders).toEqual([]);
});

test('an old object serves a socket that a new Worker admitted with a new secret', async () => {
  const lock = deployed(KEPT);
  const socket = await lock.openWith(OTHER, `${OTHER},${KEPT}`);
  expect(await socket.ask('acquire-for-me')).toMatchObject({ status: 'locked' });
  await lock.deploy(`${OTHER},${KEPT}`);
  lock.clock.nowMs += HOUR_MS;
  socket.sendRaw({ op: 'acquire-for-me', ref: 'later' });
  expect(await socket.next()).toMatchObject({ status: 'lost' });
  expect(await socket.next()).toMatchObject({ ref: 'later', status: 'locked' });
});

test('a socket that an old Worker admitted with a removed secret is sent back to the router in time', async () => {
  const lock = deployed(KEPT);
  const socket = await lock.openWith(OTHER, OTHER);
  lock.clock.nowMs += RECHECK_AFTER_MS;
  socket.sendRaw({ op: 'acquire-for-me', ref: 1 });
  expect(await socket.closed).toMatchObject({ code: 1012 });
  expect((await lock.status()).holders).toEqual([]);
});

test('an object with no secrets of its own leaves the judging to the router', async () => {
  const lock = deployed(undefined);
  const socket = await lock.openWith(OTHER, OTHER);
  await lock.evict();
  lock.clock.nowMs += HOUR_MS;
  expect(await socket.ask('acquire-for-me')).toMatchObject({ status: 'locked' });
});

test('a socket in format 1 keeps its place in the queue, and is sent back to the router in time', async () => {
  const lock = deployed(KEPT);
  const held = await lock.post('acquire-for-me');
  const socket = await lock.openWith(KEPT);
  await lock.rewrite(({ name }) => formatOne(lock.key, name, lock.clock.nowMs));
  await lock.evict();
  await lock.post('release', held);
  const { id, ...grant } = await socket.next();
  expect(grant).toMatchObject({ ref: 7, status: 'locked' });
  expect(await socket.ask('release', { id })).toMatchObject({ status: 'released' });

  await lock.evict();
  lock.clock.nowMs += RECHECK_AFTER_MS;
  socket.sendRaw({ op: 'acquire-for-me', ref: 1 });
  expect(await socket.closed).toMatchObject({ code: 1012 });
});

/** What formats 2 and 3 store of any waiter. */
const storedWaiter = (name, nowMs, place) => ({
  id: `a-stored-waiter-in-place-${place}`,
  weight: 1,
  limit: 1,
  ttlMs: 10_000,
  graceMs: null,
  minHoldMs: 0,
  place,
  sinceMs: nowMs,
  deadlineMs: nowMs + 30_000,
  to: { socket: name, ref: place },
});

const formatTwo = (key, name, nowMs) => ({
  format: 2,
  name,
  key,
  heardAtMs: nowMs,
  untilMs: nowMs + HOUR_MS,
  secretId: '4c5dc9b7708905f77f5e5d16316b5dfb',
  waiters: [{ ...storedWaiter(name, nowMs, 1), mode: 'me', owner: 'ā' }],
});

/** Its owners and fingerprints are in UTF-8. */
const formatThree = (key, name, nowMs) => ({
  ...formatTwo(key, name, nowMs),
  format: 3,
  waiters: [
    {
      ...storedWaiter(name, nowMs, 1),
      mode: 'once',
      headStartMs: 100,
      owner: Uint8Array.of(0xc4, 0x81),
      once: { fingerprint: Uint8Array.of(0xc3, 0xa9), retainMs: 5000 },
    },
    { ...storedWaiter(name, nowMs, 2), mode: 'me', owner: null },
    { ...storedWaiter(name, nowMs, 3), mode: 'rate', owner: null, weight: 2, limit: 2, perMs: 1000 },
  ],
});

/** Leaves a hibernated socket with the attachment, on a key that is paused. */
async function pausedWith(attachment) {
  const lock = deployed('test-token');
  await lock.post('set-limit', { limit: 0 });
  const socket = await lock.openWith('test-token');
  await lock.rewrite(({ name }) => attachment(lock.key, name, lock.clock.nowMs));
  await lock.evict();
  return { lock, socket };
}

test('a socket in format 2 keeps its waiter, and the secret that admitted it', async () => {
  const { lock, socket } = await pausedWith(formatTwo);
  expect((await lock.status()).waiters).toMatchObject([{ mode: 'me', owner: 'ā' }]);
  await lock.post('set-limit');
  expect(await socket.next()).toMatchObject({ ref: 1, status: 'locked' });
  await lock.deploy(OTHER);
  expect(await socket.ask('acquire-for-me')).toMatchObject(REMOVED);
});

test('a socket in format 3 keeps its waiters for a once, a lease and a rate', async () => {
  const { lock, socket } = await pausedWith(formatThree);
  expect((await lock.status()).waiters).toMatchObject([
    { mode: 'once', owner: 'ā' },
    { mode: 'me', owner: null },
    { mode: 'rate', weight: 2, limit: 2 },
  ]);
  await lock.post('set-limit');
  const [attempt, spend] = [await socket.next(), await socket.next()].sort((a, b) => a.ref - b.ref);
  expect(attempt).toMatchObject({ ref: 1, status: 'locked', attempt: 1 });
  expect(spend).toMatchObject({ ref: 3, status: 'spent', cost: 2, perMs: 1000 });
  await lock.post('release', { id: attempt.id, done: true, value: 7 });
  expect(await socket.next()).toMatchObject({ ref: 2, status: 'locked' });
  expect((await lock.status()).once).toMatchObject({ expiresInMs: 5000 });
  expect(await lock.post('acquire-once', { fingerprint: 'é' })).toMatchObject({ status: 'done', value: 7 });
});

test.for(['its own frame', 'another call'])(
  'a socket in a newer format is closed with the reason, when %s wakes the key',
  async (waker) => {
    const lock = deployed(KEPT);
    const socket = await lock.openWith(KEPT);
    await lock.rewrite(() => ({ format: 4 }));
    await lock.evict();
    if (waker === 'another call') await lock.status();
    else socket.sendRaw({ op: 'acquire-for-me', ref: 1 });
    expect(await socket.closed).toMatchObject({ code: 1012, reason: expect.stringContaining('format 4') });
    expect(await lock.post('acquire-for-me', { waitMs: 0 })).toMatchObject({ status: 'locked' });
  },
);
