import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { expect, vi } from 'vitest';
import { edge, memory } from '../../sdk/index.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { webLocks } from '../../sdk/web-locks.ts';
import { test } from '../sdk/service-test.ts';
import { player, scripts } from './script.ts';

test.for([
  { name: 'memory', count: 150, backend: () => memory() },
  { name: 'SQLite', count: 15, backend: ({ folder }) => sqlite({ path: join(folder, 'locks.db') }) },
  { name: 'the service', count: 6, backend: ({ address }) => edge(address) },
])(
  "on $name, $count random scripts end as on Node's own locks",
  { timeout: 240_000 },
  async ({ count, backend }, { key, folder, address, connect }) => {
    const locks = connect({ backend: backend({ folder, address }), defaults: { ttlMs: 600_000 } });
    const seen = new Set();
    for (const [index, script] of (await scripts(count, count)).entries()) {
      const prefix = `${key}/${index}/`;
      const [theirs, ours] = [navigator.locks, webLocks(locks)].map((manager) => player(manager, prefix));
      for (const [at, step] of script.entries()) {
        theirs.play(step);
        ours.play(step);
        await setImmediate();
        const expected = await theirs.observe();
        const agrees = async () =>
          expect(await ours.observe(), `script ${index}, step ${at}`).toEqual(expected);
        await setImmediate();
        if (!isDeepStrictEqual(await ours.observe(), expected))
          await vi.waitFor(agrees, { timeout: 20_000, interval: 2 });
        for (const name of ['a', 'b']) {
          const isQueued = async () =>
            expect((await locks.inspect(prefix + name)).waiting).toBe(theirs.waiting(name));
          await vi.waitFor(isQueued, { timeout: 20_000, interval: 2 });
        }
        for (const state of expected.states) seen.add(state);
      }
      ours.end();
    }
    expect([...seen].sort()).toEqual([
      'AbortError',
      'RangeError',
      'held',
      'pending',
      'returned',
      'unavailable',
    ]);
  },
);

test("query straight after a burst of requests lists what Node's own locks list", async ({
  key,
  connect,
}) => {
  const kinds = ['exclusive', 'shared'].flatMap((mode) => [{ mode }, { mode, ifAvailable: true }]);
  const bursts = kinds.flatMap((a) =>
    [...kinds, { steal: true }].flatMap((b) => kinds.map((c) => [a, b, c])),
  );
  async function listAfter(manager, burst) {
    const ask = (options) => manager.request(key, options, () => setImmediate()).catch(() => {});
    const requests = burst.map(ask);
    const listing = manager.query();
    // This one comes too late to be listed.
    await Promise.all([...requests, ask({})]);
    const { held, pending } = await listing;
    return [held, pending].map((list) => list.filter(({ name }) => name === key).map(({ mode }) => mode));
  }
  const manager = webLocks(connect({ backend: memory() }));
  for (const burst of bursts) {
    expect(await listAfter(manager, burst), JSON.stringify(burst)).toEqual(
      await listAfter(navigator.locks, burst),
    );
  }
});

const run = () => 'ran';
const aborted = AbortSignal.abort(new RangeError());
const { signal } = new AbortController();

test.for(
  [
    [],
    ['name'],
    ['name', {}],
    ['name', 'callback'],
    ['name', 5, run],
    ['name', null, run],
    ['name', undefined, run],
    [42, (lock) => lock.name],
    [Symbol('name'), run],
    ['-name', run],
    ['', (lock) => lock.name],
    ['a\ud800', (lock) => lock.name],
    ['x'.repeat(100_000), (lock) => lock.name],
    ['name', { mode: 'other' }, run],
    ['name', { mode: null }, run],
    ['name', { unknown: true, ifAvailable: 1 }, run],
    ['name', { steal: true, ifAvailable: true }, run],
    ['name', { steal: true, mode: 'shared' }, run],
    ['name', { signal, steal: true }, run],
    ['name', { signal, ifAvailable: true }, run],
    ['name', { signal: {} }, run],
    ['name', { signal: aborted }, run],
    ['name', () => JSON.parse('{')],
  ].map((args) => ({ args })),
)("request(...$args) ends as on Node's own locks", async ({ args }, { connect }) => {
  const outcome = (manager) => manager.request(...args).catch((error) => error.name);
  expect(await outcome(webLocks(connect({ backend: memory() })))).toBe(await outcome(navigator.locks));
});
