import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { partsOf } from '../../sdk/backends/backend.ts';
import { testBackend } from '../../sdk/extras/testing/test-backend.ts';
import { createLocks, edge, failover, memory, quorum } from '../../sdk/index.ts';
import { rankFor } from '../../sdk/layers/rendezvous.ts';

const named = (...names) => names.map((name) => ({ name }));
const order = (key, members) => rankFor(key, members).map(({ name }) => name);
const keys = Array.from({ length: 3000 }, (_, index) => `invoice:${index}`);

function useFakeTime() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
}

describe("failover's order", () => {
  test('never changes between versions', () => {
    const members = named('eu', 'https://locks.example.com', 'us');
    expect(
      ['a', 'invoice:42', 'page:Main', '日本語', '🔒'].map((key) => order(key, members).join(' ')),
    ).toEqual([
      'eu us https://locks.example.com',
      'us eu https://locks.example.com',
      'https://locks.example.com eu us',
      'https://locks.example.com us eu',
      'https://locks.example.com us eu',
    ]);
  });

  test('spreads keys evenly, even over names that differ in one letter', () => {
    const members = named('locks-1', 'locks-2', 'locks-3');
    for (const { name } of members) {
      const share = keys.filter((key) => order(key, members)[0] === name).length / keys.length;
      expect(share).toBeCloseTo(1 / 3, 1);
    }
  });

  test("removing a member moves only that member's keys", () => {
    for (const key of keys) {
      const without = order(key, named('a', 'b', 'c')).filter((name) => name !== 'b');
      expect(order(key, named('a', 'c'))).toEqual(without);
    }
  });
});

describe.each([failover, quorum])('%o', (group) => {
  const at = (url, name) => edge({ url, name, token: 'unused' });

  test('refuses members that it could not tell apart', () => {
    expect(() => group([])).toThrow(/list of 1 to 64 backends/);
    expect(() => group(at('http://127.0.0.1'))).toThrow(/list of 1 to 64 backends/);
    expect(() => group([at('http://127.0.0.1'), memory()])).toThrow(/Member 2 has no name/);
    expect(() => group([at('http://127.0.0.1'), at('http://127.0.0.1/')])).toThrow(/Two members are named/);
    expect(() => group([at('http://127.0.0.1', 'x'), at('http://127.0.0.2', 'x')])).toThrow(/"x"/);
  });

  test('names the member that refused its token', async () => {
    const fetch = async () => Response.json({ status: 'unauthorized', message: 'Wrong.' }, { status: 401 });
    await using locks = createLocks({ backend: group([edge({ name: 'eu', fetch, token: 'wrong' })]) });
    for (const call of [() => locks.acquire('k'), () => locks.inspect('k')]) {
      await expect(call()).rejects.toMatchObject({
        code: 'unauthorized',
        message: expect.stringContaining('"eu"'),
      });
    }
  });

  test('knows members by name, not by position', async () => {
    const members = [testBackend(), testBackend(), testBackend()];
    await using one = createLocks({ backend: group(members) });
    await using other = createLocks({ backend: group(members.toReversed()) });
    for (const key of keys.slice(0, 20)) {
      await one.acquire(key);
      expect(await other.tryAcquire(key)).toBeNull();
    }
  });
});

describe('failover', () => {
  const setUp = () => {
    const members = [testBackend(), testBackend(), testBackend()];
    const byName = members.map((backend) => ({ backend, name: partsOf(backend).name }));
    return { home: rankFor('k', byName)[0].backend, locks: createLocks({ backend: failover(members) }) };
  };

  test('does not call a key free while its home is down', async () => {
    const { home, locks } = setUp();
    await locks.acquire('k');
    home.setReachable(false);
    await expect(locks.inspect('k')).rejects.toMatchObject({ code: 'unavailable' });
    await expect(locks.forceRelease('k')).rejects.toMatchObject({ code: 'unavailable' });
    await locks.acquire('k', { owner: 'stand-in' });
    expect((await locks.inspect('k')).holders).toMatchObject([{ owner: 'stand-in' }]);
    expect(await locks.forceRelease('k')).toBe(1);
  });

  test('calls that need a home that is down do not each probe the members', async () => {
    useFakeTime();
    let probes = 0;
    const [home, other] = rankFor('k', named('a', 'b')).map(({ name }, rank) => {
      const fetch = async (url) => {
        if (url.endsWith('/healthz')) probes++;
        return rank === 0 ? new Response('', { status: 502 }) : Response.json({ status: 'ok' });
      };
      return edge({ name, fetch, token: 'unused', transport: 'http' });
    });
    await using locks = createLocks({ backend: failover([home, other]) });
    const first = locks.acquire('k', { minScope: 'global' }).catch((error) => error.code);
    await vi.advanceTimersByTimeAsync(2100);
    expect(await first).toBe('unavailable');
    probes = 0;
    for (let call = 0; call < 200; call++) {
      const outcome = locks.acquire('k', { minScope: 'global' }).catch((error) => error.code);
      await vi.advanceTimersByTimeAsync(2);
      expect(await outcome).toBe('unavailable');
    }
    // In 400 ms, at pauses of at least 100 ms.
    expect(probes).toBeLessThanOrEqual(2 * 5);
  });
});

describe('quorum', () => {
  const setUp = (options = {}) => {
    const members = [testBackend(), testBackend(), testBackend()];
    const alone = members.map((backend) => createLocks({ backend }));
    return { members, alone, locks: createLocks({ backend: quorum(members), ...options }) };
  };

  test('refuses a semaphore, also while it is down and has a fallback', async () => {
    const { members, locks } = setUp({ fallback: memory() });
    for (const member of members) member.setReachable(false);
    await locks.withLock('k', () => {});
    await expect.poll(() => locks.health.state).toBe('down');
    await expect(locks.acquire('k', { limit: 2 })).rejects.toMatchObject({ code: 'invalid' });
    await locks.close();
  });

  test('lets the cache answer a single flight that it could not serve itself', async () => {
    const { locks } = setUp();
    const ask = (cached) => locks.singleflight('k', () => 'made', { limit: 2, cached: () => cached });
    expect(await ask('hit')).toBe('hit');
    await expect(ask(undefined)).rejects.toThrow('Lock "k": limit must be 1 on a quorum');
    await locks.close();
  });

  test('refuses a semaphore as a fallback too', async () => {
    const { members } = setUp();
    await using locks = createLocks({ backend: testBackend(), fallback: quorum(members) });
    await expect(locks.acquire('k', { limit: 2 })).rejects.toMatchObject({ code: 'invalid' });
  });

  test('a caller with a majority does not wait out a lease that the last member still shows', async () => {
    const { members, alone, locks } = setUp();
    const names = members.map((member) => partsOf(member).name);
    await alone[names.indexOf(names.toSorted().at(-1))].acquire('k');
    expect((await locks.acquire('k', { waitMs: Infinity })).scope).toBe('global');
  });

  test('a member that missed a release is told when it is back', async () => {
    useFakeTime();
    const { members, alone, locks } = setUp();
    const lease = await locks.acquire('k', { ttlMs: 600_000 });
    members[0].setReachable(false);
    expect(await lease.release()).toBe(true);
    await vi.advanceTimersByTimeAsync(60_000);
    members[0].setReachable(true);
    await vi.advanceTimersByTimeAsync(10_000);
    expect((await alone[0].inspect('k')).holders).toEqual([]);
  });

  test('gives back a minority that it could not complete', async () => {
    for (const survivor of [0, 1, 2]) {
      const { members, alone, locks } = setUp();
      for (const [index, member] of members.entries()) member.setReachable(index === survivor);
      await expect(locks.acquire('k', { minHoldMs: 60_000 })).rejects.toMatchObject({ code: 'unavailable' });
      expect((await alone[survivor].inspect('k')).holders).toEqual([]);
      await locks.close();
    }
  });

  test('a lease survives the loss of one member, and is lost with the second', async () => {
    const { alone, locks } = setUp();
    const lease = await locks.acquire('k');
    await alone[0].forceRelease('k');
    await lease.renew();
    expect(lease.signal.aborted).toBe(false);
    await alone[2].forceRelease('k');
    expect(lease.signal.reason).toMatchObject({ code: 'lease_lost' });
    expect(await lease.release()).toBe(false);
    expect((await alone[1].inspect('k')).holders).toEqual([]);
  });

  test('a forced release frees the holder and spares its successor', async () => {
    const { locks } = setUp();
    const stuck = await locks.acquire('k');
    const next = locks.acquire('k');
    await expect.poll(async () => (await locks.inspect('k')).waiting).toBe(1);
    expect(await locks.forceRelease('k')).toBe(1);
    expect(await (await next).release()).toBe(true);
    expect(stuck.signal.aborted).toBe(true);
  });
});
