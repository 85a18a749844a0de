import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { HOUR_MS } from '../support/wire.ts';
import { served } from './served.ts';

const { raw, post, open, status, output } = await served();
const SEED = Number(process.env.SEED ?? 1);
const RUNS = Number(process.env.RUNS ?? 400);
const ID = 'the-watched-holder';
const CODES = { invalid: 400, timeout: 409, not_held: 410, queue_full: 429 };

const odd = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.string({ unit: 'binary' }),
  fc.constantFrom(-1, 0, 0.5, 1e308, 2 ** 53, '1e999', '', '\ud800', 'x'.repeat(2000), [], [[]], [null], {}),
);
const FIELDS = [
  'key',
  'keys',
  'id',
  'leases',
  'limit',
  'weight',
  'shared',
  'ttlMs',
  'graceMs',
  'minHoldMs',
  'maxQueue',
  'owner',
  'done',
  'value',
  'unused',
  'fence',
  'status',
  'op',
  'ref',
  '__proto__',
  'toString',
];

/** A good message with up to two fields set to anything, and at times a slip in its bytes. None of them waits. */
function mangled(good) {
  const changes = fc.array(fc.tuple(fc.constantFrom(...FIELDS), odd), { maxLength: 2 });
  const slip = fc.tuple(fc.nat(), fc.nat(255));
  return fc
    .tuple(changes, fc.oneof({ weight: 3, arbitrary: fc.constant(null) }, slip))
    .map(([changes, slip]) => {
      const bytes = Buffer.from(JSON.stringify({ ...good, ...Object.fromEntries(changes) }));
      if (slip) bytes[slip[0] % bytes.length] = slip[1];
      return bytes;
    });
}

/** Runs each input against a key with one reader, and checks that a refusal leaves the key as it was. */
async function fuzz(inputs, attempt) {
  const seen = new Set();
  let key = '';
  let before = null;
  const snapshot = async () => {
    const { holders, waiting } = await status(key);
    return {
      waiting,
      holders: holders.map(({ heldMs, expiresInMs, ...rest }) => ({ ...rest, end: heldMs + expiresInMs })),
    };
  };
  let keys = 0;
  await fc.assert(
    fc.asyncProperty(inputs, async (bytes) => {
      if (!before) {
        key = `${attempt.name}-${keys++}`;
        await post('acquire-for-me', { key, id: ID, shared: true, ttlMs: HOUR_MS });
        before = await snapshot();
      }
      const reply = await attempt(key, bytes);
      seen.add(reply.status);
      if (reply.message === undefined) before = null;
      else {
        expect(Object.keys(CODES)).toContain(reply.status);
        expect(reply.message).not.toContain(ID);
        expect(await snapshot()).toEqual(before);
      }
    }),
    { seed: SEED, numRuns: RUNS, endOnFailure: true },
  );
  expect([...seen]).toEqual(expect.arrayContaining(['invalid', 'locked', 'renewed', 'released', 'timeout']));
  expect(output()).not.toMatch(/uncaught|"error"/i);
}

const KEY = '<key>';
const withKey = (bytes, key) => Buffer.from(bytes.toString('latin1').replaceAll(KEY, key), 'latin1');

test('no body gets a 500, and a refusal changes nothing', async () => {
  const calls = [
    ['acquire-for-me', { key: KEY, waitMs: 0 }],
    ['acquire-for-any', { key: KEY, waitMs: 0, limit: 3 }],
    ['acquire-all', { keys: [KEY, { key: `${KEY}+`, shared: true }], waitMs: 0 }],
    ['renew', { key: KEY, id: ID }],
    ['renew', { leases: [{ key: KEY, id: ID }] }],
    ['release', { key: KEY, id: ID, done: true }],
    ['force-release', { key: KEY }],
  ].map(([op, good]) => fc.tuple(fc.constant(op), mangled(good)));
  await fuzz(fc.oneof(...calls), async function route(key, [op, bytes]) {
    const reply = await raw(`/v1/${op}`, { method: 'POST', body: withKey(bytes, key) });
    expect(reply.code).toBe(CODES[reply.status] ?? 200);
    return reply;
  });
});

test('every frame is answered, a refusal changes nothing, and the socket stays', async () => {
  const goods = [
    { op: 'acquire-for-me', waitMs: 0 },
    { op: 'acquire-for-any', waitMs: 0, shared: true },
    { op: 'renew', id: ID },
    { op: 'release', id: ID, done: true },
  ];
  const sockets = new Map();
  await fuzz(
    fc.oneof(...goods.map((good) => mangled({ ref: 1, ...good }))),
    async function frame(key, bytes) {
      if (!sockets.has(key)) sockets.set(key, await open(key));
      const reply = await sockets.get(key).say(bytes.toString());
      if (reply.message) expect(await sockets.get(key).say('ping')).toBe('pong');
      else sockets.get(key).socket.terminate();
      return reply;
    },
  );
});

test('no path or query gets a 500', async () => {
  const piece = fc.oneof(fc.constantFrom('key=', '&', '%', '%00', '%FF', '%ED%A0%80', '/', '+'), fc.string());
  const tail = fc.array(piece, { maxLength: 5 }).map((pieces) => pieces.join(''));
  const start = fc.constantFrom('/v1/', '/v1/status?', '/v1/status?key=', '/v1/socket?key=', '/x');
  await fc.assert(
    fc.asyncProperty(start, tail, async (start, tail) => {
      expect([200, 400, 404]).toContain((await raw(start + tail)).code);
    }),
    { seed: SEED, numRuns: RUNS / 2 },
  );
});
