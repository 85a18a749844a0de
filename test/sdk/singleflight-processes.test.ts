import { expect } from 'vitest';
import { eventually, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { test } from './service-test.ts';

const CALLERS = `
  const locks = createLocks({ backend: edge(input.address) });
  const work = async () => {
    say('working');
    await told();
    return { by: process.pid };
  };
  const options = { waitMs: Infinity, ttlMs: 600_000 };
  const calls = Array.from({ length: 250 }, () => locks.singleflight(input.key, work, options));
  say('results', (await Promise.all(calls)).map(({ by }) => by));`;

/** Starts four processes of 250 calls each, and waits until one works and three have a place in the queue. */
async function stampede(launch, address, direct, key) {
  const children = [1, 2, 3, 4].map(() => launch(CALLERS, { address, key }));
  await untilCrowd(direct, key, { holding: 1, waiting: 3 });
  return children;
}

const workersAmong = (children) => children.filter((child) => child.said('working').length > 0);

/** Lets the one running work finish, and checks that every call gets its result. */
async function expectOneRun(children) {
  await eventually(() => expect(workersAmong(children)).toHaveLength(1));
  const [worker] = workersAmong(children);
  worker.tell();
  const results = await Promise.all(children.map((child) => child.heard('results')));
  expect(results.flat()).toEqual(Array(250 * children.length).fill(worker.pid));
  expect(children.flatMap((child) => child.said('working'))).toHaveLength(1);
}

test.concurrent.for(['auto', 'http'])(
  'over %s, a thousand calls from four processes run the work once',
  async (transport, { launch, address, direct, key }) => {
    await expectOneRun(await stampede(launch, { ...address, transport }, direct, key));
    await untilCrowd(direct, key, NOBODY);
  },
);

test.concurrent('if the working process is killed, exactly one other takes over', async ({
  launch,
  address,
  direct,
  key,
}) => {
  const children = await stampede(launch, address, direct, key);
  await eventually(() => expect(workersAmong(children)).toHaveLength(1));
  const [doomed] = workersAmong(children);
  await doomed.kill();
  // The TTL is ten minutes, so it is the default graceMs that frees the key.
  await expectOneRun(children.filter((child) => child !== doomed));
});
