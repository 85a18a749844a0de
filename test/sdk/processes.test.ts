import { describe, expect } from 'vitest';
import { crowd, lineUp, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { TRANSPORTS, test } from './service-test.ts';

const HOUR_MS = 3_600_000;
const CLIENT = 'const locks = createLocks({ backend: edge(input.address) });';

/** Holds until it is told to release. It notes a loss that it hears of unasked. */
const HOLDER = `${CLIENT}
  const lease = await locks.acquire(input.key, input.options);
  lease.signal.onabort = () => say('lost', lease.signal.reason.code);
  say('holding', lease.fence);
  await told();
  say('released', await lease.complete('late'));`;

describe.concurrent.each(TRANSPORTS)('over %s', (transport) => {
  test('a holder suspended past its TTL wakes to a lost lease, and leaves its successor alone', async ({
    address,
    launch,
    direct,
    key,
  }) => {
    const holder = launch(HOLDER, { address: { ...address, transport }, key, options: { ttlMs: 1500 } });
    const fence = await holder.heard('holding');
    await holder.kill('SIGSTOP');
    const successor = await direct.acquire(key);
    const [waiter] = await lineUp(direct, key, () => direct.acquireForAny(key));
    await holder.kill('SIGCONT');

    expect(await holder.heard('lost')).toBe('lease_lost');
    holder.tell();
    expect(await holder.heard('released')).toBe(false);
    expect(successor.fence).toBeGreaterThan(fence);
    expect(await successor.complete('in time')).toBe(true);
    expect(await waiter).toEqual({ status: 'done', value: 'in time' });
  });

  test('a suspended holder has lost its lease even if nobody took the key', async ({
    address,
    launch,
    direct,
    key,
  }) => {
    const holder = launch(HOLDER, { address: { ...address, transport }, key, options: { ttlMs: 1500 } });
    await holder.heard('holding');
    await holder.kill('SIGSTOP');
    await untilCrowd(direct, key, NOBODY);
    await holder.kill('SIGCONT');
    expect(await holder.heard('lost')).toBe('lease_lost');
    expect(await crowd(direct, key)).toEqual(NOBODY);
  });
});

describe.concurrent('a killed process', () => {
  test('keeps its lease until the TTL', async ({ address, launch, direct, key }) => {
    const options = { ttlMs: HOUR_MS };
    const holder = launch(HOLDER, { address: { ...address, transport: 'websocket' }, key, options });
    await holder.heard('holding');
    await holder.kill();
    expect(await direct.tryAcquire(key, { waitMs: 500 })).toBeNull();
  });

  test('with graceMs hands the work on, and never gives done', async ({ address, launch, direct, key }) => {
    const holder = launch(HOLDER, { address, key, options: { ttlMs: HOUR_MS, graceMs: 0 } });
    await holder.heard('holding');
    const [waiter] = await lineUp(direct, key, () => direct.acquireForAny(key));
    await holder.kill();
    expect((await waiter).status).toBe('locked');
  });

  test('with a hundred waiters does not delay the next live one', async ({
    address,
    launch,
    direct,
    key,
  }) => {
    const lease = await direct.acquire(key);
    const hundredWaits = `${CLIENT}
      for (let n = 0; n < 100; n++) locks.acquire(input.key, { ttlMs: ${HOUR_MS}, waitMs: Infinity });`;
    const doomed = launch(hundredWaits, { address, key });
    await untilCrowd(direct, key, { waiting: 100 });
    const [live] = await lineUp(direct, key, () => direct.acquire(key));
    await doomed.kill();
    await untilCrowd(direct, key, { waiting: 1 });
    await lease.release();
    expect((await live).key).toBe(key);
  });
});

test.concurrent('a lease passes from one process to another by its ticket', async ({
  address,
  launch,
  direct,
  key,
}) => {
  const giver = launch(
    `${CLIENT}
    const lease = await locks.acquire(input.key, { ttlMs: ${HOUR_MS} });
    say('detached', { ticket: lease.detach(), fence: lease.fence });`,
    { address, key },
  );
  const { ticket, fence } = await giver.heard('detached');
  expect(await giver.exited).toBe(0);
  expect(await direct.tryAcquire(key)).toBeNull();

  const taker = launch(
    `${CLIENT}
    const lease = await locks.resume(input.ticket);
    say('resumed', [lease.key, lease.fence, await lease.release()]);`,
    { address, ticket: `${ticket}\n` },
  );
  expect(await taker.heard('resumed')).toEqual([key, fence, true]);
  expect(await crowd(direct, key)).toEqual(NOBODY);
});

test.concurrent('a wall clock that is wrong, and jumps, has no effect', async ({
  address,
  launch,
  direct,
  key,
}) => {
  const jumpingClock = `
    const realNow = Date.now;
    let reads = 0;
    Date.now = () => realNow() + (reads++ % 2 ? 1e10 : -1e10);`;
  const lease = await direct.acquire(key);
  const holder = launch(jumpingClock + HOLDER, { address, key, options: { ttlMs: 3000 } });
  await untilCrowd(direct, key, { waiting: 1 });
  await lease.release();
  await holder.heard('holding');
  expect(await direct.tryAcquire(key, { waitMs: 3500 })).toBeNull();
  holder.tell();
  expect(await holder.heard('released')).toBe(true);
});
