import { join } from 'node:path';
import { afterAll, describe, expect } from 'vitest';
import { faultProxy } from '../support/fault-proxy.ts';
import { crowd, lineUp, NOBODY } from '../support/lock-checks.ts';
import { test } from '../support/lock-test.ts';
import { clientOf, edgeOf } from './release-test.ts';
import { bothWays, head, releases } from './releases.ts';

// The order of these names differs by bytes and by locale.
const NAMES = ['eu', 'US', 'äsia'];

for (const old of await releases()) {
  const services = await Promise.all([old, head, old].map((version) => version.serve()));
  afterAll(() => Promise.all(services.map((service) => service.stop())));

  const named = (version, places = services) =>
    places.map((place, at) => edgeOf(version, place, { name: NAMES[at] }));
  const unnamed = (version) => services.map(({ url, token }) => edgeOf(version, { url: `${url}/`, token }));
  const keysFrom = (key) => Array.from({ length: 40 }, (_, at) => `${key}/${at}${at % 2 ? 'é🔒' : ''}`);

  /** Takes each key, and returns the number of the service that it landed on. */
  async function landings(locks, keys) {
    const watchers = services.map((service) => clientOf(old, { backend: edgeOf(old, service) }));
    const find = (key) => async () => {
      const crowds = await Promise.all(watchers.map((watcher) => crowd(watcher, `app:${key}`)));
      return crowds.findIndex(({ holding }) => holding > 0);
    };
    return Promise.all(keys.map((key) => locks.withLock(key, find(key))));
  }

  async function expectSameLandings(membersOf, key, used) {
    const [before, now] = [old, head].map((version) =>
      clientOf(version, { backend: version.sdk.failover(membersOf(version)), prefix: 'app:' }),
    );
    const expected = await landings(before, keysFrom(key));
    expect(new Set(expected)).toEqual(new Set(used));
    expect(await landings(now, keysFrom(key))).toEqual(expected);
  }

  describe(`failover in ${old.name} and in HEAD`, () => {
    test('a key has the same home among named members', () => expectSameLandings(named, 'named', [0, 1, 2]));

    test('a key has the same home among members known by URL', () =>
      expectSameLandings(unnamed, 'unnamed', [0, 1, 2]));

    test('a key has the same stand-in while its home is down', async ({ onTestFinished }) => {
      const proxy = await faultProxy(services[0]);
      onTestFinished(proxy.stop);
      proxy.set('refuse');
      const places = services.with(0, { ...services[0], url: proxy.url });
      await expectSameLandings((version) => named(version, places), 'outage', [1, 2]);
    });
  });

  for (const { first, second } of bothWays([old])) {
    describe(`a client of ${first.name}, then one of ${second.name}`, () => {
      test('they queue at the same member of a quorum of old and new services', async ({ key }) => {
        const [one, other] = [first, second].map((version) =>
          clientOf(version, { backend: version.sdk.quorum(named(version)) }),
        );
        const lease = await one.acquire(key);
        // "US" comes first by bytes. A client that began elsewhere could deadlock with the other.
        const firstMember = clientOf(first, { backend: edgeOf(first, services[1]) });
        const [waiter] = await lineUp(firstMember, key, () => other.acquire(key));
        expect(await lease.release()).toBe(true);
        expect(await waiter).toMatchObject({ scope: 'global', fence: null });
        expect(await one.tryAcquire(key)).toBeNull();
      });

      test('they meet at the second lock, on a shared fallback', async ({ key, folder }) => {
        const file = (version) => version.sqlite({ path: join(folder, 'locks.db') });
        const [one, other] = [first, second].map((version) =>
          clientOf(version, { backend: edgeOf(version, services[1]), fallback: file(version) }),
        );
        const local = clientOf(second, { backend: file(second) });
        const lease = await one.acquire(key, { autoRenew: false });
        expect(await local.tryAcquire(key)).toBeNull();
        expect(await other.forceRelease(key, lease.fence)).toBe(1);
        expect(await crowd(local, key)).toEqual(NOBODY);
      });
    });
  }
}
