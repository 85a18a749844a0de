import { expect } from 'vitest';
import { test } from '../support/lock-test.ts';

test.concurrent.for([
  ['one key', `locks.acquire(key, options)`],
  ['several keys', `locks.acquireAll([key, key + '+'], options)`],
  ['a backend with a fallback', `paired.acquire(key, options)`],
  ['the fallback alone', `fallen.acquire(key, options)`],
])('a lease on %s that runs out and is never released is forgotten', async ([, acquire], { launch }) => {
  const script = `
    const { setTimeout } = await import('node:timers/promises');
    const down = (await importSdk('testing.ts')).testBackend();
    down.setReachable(false);
    const locks = createLocks({ backend: memory() });
    const paired = createLocks({ backend: memory(), fallback: memory() });
    const fallen = createLocks({ backend: down, fallback: memory() });
    const options = { ttlMs: 5000, autoRenew: false };
    const take = (key) => ${acquire};

    const signal = new WeakRef((await take('first')).signal);
    const now = performance.now.bind(performance);
    performance.now = () => now() + 70_000;
    await setTimeout(5100);
    for (let key = 0; key < 100; key++) await take(String(key));
    await setTimeout(0);
    gc();
    say('forgotten', signal.deref() === undefined);`;
  expect(await launch(script, null, { NODE_OPTIONS: '--expose-gc' }).heard('forgotten')).toBe(true);
});
