import { expect } from 'vitest';
import { createLocksOn } from '../../sdk/client/client.ts';
import { platform } from '../../sdk/platform/node.ts';
import { eventually } from '../support/lock-checks.ts';
import { PRODUCTS } from './databases.ts';
import { HOUR_MS, handOver, test, withServer } from './server-test.ts';

/** The system's clock, with a way to let time pass at once. */
function skippingClock() {
  const system = platform.clock;
  const timers = new Set();
  let skippedMs = 0;
  const nowMs = () => system.nowMs() + skippedMs;
  function after(ms, run) {
    const timer = { atMs: nowMs() + ms, fire: () => timers.delete(timer) && run() };
    timers.add(timer);
    const cancel = system.after(ms, timer.fire);
    return () => void (timers.delete(timer) && cancel());
  }
  function skip(ms) {
    skippedMs += ms;
    for (const timer of [...timers]) if (timer.atMs <= nowMs()) timer.fire();
  }
  return { nowMs, wallMs: system.wallMs, after, skip, timers };
}

for (const product of PRODUCTS) {
  withServer(product, (server, at) => {
    test('an idle client has no connection and no timer after 40 s, and then works again', async ({
      open,
      proxyTo,
      later,
      key,
    }) => {
      const proxy = await proxyTo(server);
      const clock = skippingClock();
      const locks = createLocksOn(
        { ...platform, clock },
        { backend: at(proxy.url), defaults: { ttlMs: HOUR_MS } },
      );
      later(() => locks.close());
      const rival = open(at());
      await handOver(locks, rival, key);
      expect(proxy.counts.open).toBeGreaterThan(0);

      clock.skip(40_000);
      await eventually(() => expect([proxy.counts.open, clock.timers.size]).toEqual([0, 0]));

      const lease = await locks.acquire(key);
      clock.skip(40_000);
      await lease.renew();
      expect(await rival.tryAcquire(key)).toBeNull();
      await lease.release();
      await handOver(rival, locks, key);
    });
  });
}
