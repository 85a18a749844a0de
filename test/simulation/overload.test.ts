// In each of these the service is alive, and the key is free. No call may report a busy key, or an outage.
import { expect, test } from 'vitest';
import { quorum } from '../../sdk/layers/quorum.ts';
import { scene, TRANSPORTS } from './scene.ts';

const overload = (words) => ({ code: 'queue_full', message: expect.stringContaining(words) });

test.each(TRANSPORTS)('over %s, a try whose grants run out on their way is an error', async (transport) => {
  const { world, client, finish } = scene(transport);
  world.latencyMs = 300;
  const trying = client({ failsafe: 'grant' }).locks.tryAcquire('free', { ttlMs: 100 });
  await expect(finish(trying)).rejects.toMatchObject(overload('Raise ttlMs'));
});

test.each([{}, { maxQueue: 5, waitMs: 1000 }])(
  'a try with %j on an overloaded key is an error',
  async (options) => {
    const { faults, client, finish } = scene('http');
    faults.plan('overloaded key', /^/, { times: Infinity });
    const trying = client({ failsafe: 'grant' }).locks.tryAcquire('free', options);
    await expect(finish(trying)).rejects.toMatchObject(overload('overloaded'));
  },
);

test('a try whose every connection stalls, while the key answers others, is an error', async () => {
  const { faults, client, finish } = scene('http');
  faults.plan('lost request', /acquire/, { times: Infinity });
  const trying = client({ failsafe: 'grant' }).locks.tryAcquire('free');
  await expect(finish(trying)).rejects.toMatchObject(overload('overloaded'));
});

test("of 5,000 calls at once, those that time out in the client's backlog say so", async () => {
  const { world, client, finish } = scene();
  world.latencyMs = 100;
  const { locks, events } = client({ failsafe: 'grant' });
  const calls = Array.from({ length: 5000 }, (_, at) =>
    locks.withLock(`key:${at}`, () => {}, { waitMs: 7000 }),
  );
  const failures = (await finish(Promise.allSettled(calls))).flatMap(({ reason }) => reason ?? []);
  expect(new Set(failures.map(({ code }) => code))).toEqual(new Set(['queue_full']));
  expect(failures.filter(({ message }) => !message.includes('backlog'))).toEqual([]);
  expect(events).toEqual([]);
});

test('a quorum goes on waiting after a member was too slow to answer', async () => {
  const { world, timeline, service, faults, client, finish, count } = scene('http');
  const members = [service, world.addService(), world.addService()];
  const { locks } = client({
    backend: quorum(members.map((each) => world.edge(each, { transport: 'http' }))),
  });
  const asking = locks.acquire('free', { waitMs: 120_000 });
  while (count('key: granted') === 0) await timeline.pass(1);
  faults.plan('lost request', /acquire/, { times: 4 });
  expect((await finish(asking)).scope).toBe('global');
});
