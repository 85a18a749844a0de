import { describe, expect, test } from 'vitest';
import { scene, TRANSPORTS } from './scene.ts';
import { MOST_DRIFT } from './world/machine.ts';

const DAY_MS = 86_400_000;

describe.each(TRANSPORTS)('over %s', (transport) => {
  test('a holder paused past its TTL loses the lease, and cannot touch its successor', async () => {
    const { timeline, client, finish, ledger } = scene(transport);
    const { locks, machine } = client();
    const lease = await finish(locks.acquire('k'));
    const { signal } = lease;
    machine.pause(15_000);
    const successor = await finish(client().locks.acquire('k'));
    await timeline.pass(6000);
    expect(signal.reason).toMatchObject({ code: 'lease_lost' });
    expect(await finish(lease.release())).toBe(false);
    expect(ledger('k').holds(successor.fence)).toBe(true);
  });

  test('a renewal that arrives after the end does not bring the lease back, though the key is free', async () => {
    const { timeline, faults, client, finish, ledger } = scene(transport);
    faults.plan('late alarm', /^/, { ms: 60_000 });
    const lease = await finish(client().locks.acquire('k', { ttlMs: 1000, autoRenew: false }));
    for (const kind of ['late request', 'late frame'])
      faults.plan(kind, /renew/, { ms: 1200, times: Infinity });
    await expect(finish(lease.renew())).rejects.toMatchObject({ code: 'lease_lost' });
    await timeline.pass(1000);
    expect(ledger('k').holders).toBe(0);
  });

  test.each([
    ['on its way there', /"op":"renew"|\/renew/],
    ['on its way back', /"renewed"|\/renew/],
  ])('a release while a renewal is %s frees the key and reports no loss', async (way, about) => {
    const { world, timeline, faults, client, finish, ledger, count } = scene(transport);
    const { locks, events } = client();
    const lease = await finish(locks.acquire('k', { ttlMs: 1600 }));
    const overHttp = way.endsWith('there') ? 'late request' : 'late reply';
    for (const kind of [overHttp, 'late frame']) faults.plan(kind, about, { ms: 300 });
    await timeline.pass(2000, () => count(`fault: ${overHttp}`) + count('fault: late frame') > 0);
    expect(timeline.nowMs).toBeLessThan(1000);

    expect(await finish(lease.release())).toBe(true);
    await timeline.pass(400);
    expect([ledger('k').holders, lease.signal.aborted, events]).toEqual([0, false, []]);
    await world.checkNothingIsLeft();
  });

  test('renewals are tried again through an outage that ends just before the lease would', async () => {
    const { timeline, service, client, finish, ledger } = scene(transport);
    const lease = await finish(client().locks.acquire('k'));
    service.stopFor(9300);
    await timeline.pass(30_000);
    expect([lease.signal.aborted, ledger('k').holds(lease.fence)]).toEqual([false, true]);
  });

  test('an outage that outlasts the lease aborts its signal at its own deadline, and no sooner', async () => {
    const { timeline, service, client, finish } = scene(transport);
    const { signal } = await finish(client().locks.acquire('k'));
    service.stopFor(60_000);
    await timeline.pass(60_000, () => signal.aborted);
    expect(timeline.nowMs).toBeGreaterThan(9400);
    expect(timeline.nowMs).toBeLessThan(10_000);
  });

  test('on a silent network, the signal aborts before the next grant, though clocks drift apart', async () => {
    for (let silentAfterMs = 0; silentAfterMs < 1200; silentAfterMs += 37) {
      const { timeline, service, client, finish, count } = scene(transport, silentAfterMs);
      const { locks, machine } = client();
      [machine.rate, service.machine.rate] = [1 - MOST_DRIFT, 1 + MOST_DRIFT];
      const { signal } = await finish(locks.acquire('k', { ttlMs: 1000 }));
      let grantsAtAbort = 0;
      signal.addEventListener('abort', () => {
        grantsAtAbort = count('key: granted');
      });
      timeline.after(silentAfterMs, () => {
        machine.silentUntilMs = DAY_MS;
      });
      await finish(client().locks.acquire('k'));
      expect([grantsAtAbort, count('key: granted')]).toEqual([1, 2]);
    }
  });

  test('a restart leaves one holder, the waiter queues again, and fences keep rising', async () => {
    const { timeline, service, client, finish, watch } = scene(transport);
    const lease = await finish(client().locks.acquire('k', { graceMs: 0 }));
    const next = watch(client().locks.acquire('k'));
    await timeline.pass(1000);
    service.stopFor(500);
    // The new instance may be on a machine whose clock is behind.
    service.machine.wallOffsetMs = -60_000;
    await timeline.pass(20_000);
    expect(next).toEqual({});
    expect(await finish(lease.release())).toBe(true);
    await timeline.pass(50);
    expect(next.value.fence).toBeGreaterThan(lease.fence);
  });

  test("a client's wall clock may jump by days, and no lease or wait notices", async () => {
    const { timeline, client, finish, watch } = scene(transport);
    const { locks, machine } = client();
    const lease = await finish(locks.acquire('k', { ttlMs: 1000 }));
    const wait = watch(locks.acquire('k', { waitMs: 8000 }));
    for (const days of [400, -400, 1, -1, 9000]) {
      machine.wallOffsetMs = days * DAY_MS;
      await timeline.pass(2000);
    }
    expect(wait.error).toMatchObject({ code: 'timeout' });
    expect(wait.atMs).toBeCloseTo(8000, -2);
    expect(await finish(lease.release())).toBe(true);
  });
});
