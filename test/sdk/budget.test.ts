import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import { eventually } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { serviceOn, test as serviceTest } from './service-test.ts';

const test = serviceTest.extend({ service: serviceOn('workerd') });

test('1,200 held keys leave an application under `ulimit -n 1024` its own files', {
  timeout: 240_000,
}, async ({ address, key }) => {
  const script = `
    import { readdirSync, readFileSync } from 'node:fs';
    import { createLocks, edge } from 'herdlock';
    const { address, key } = JSON.parse(process.argv[1]);
    const locks = createLocks({ backend: edge(address) });
    const leases = await Promise.all(Array.from({ length: 1200 }, (_, at) => locks.acquire(key + at, { ttlMs: 600_000 })));
    // A renewal is what puts a lease on a socket.
    await Promise.all(leases.map((lease) => lease.renew()));
    readFileSync('package.json');
    console.log(readdirSync('/dev/fd').length);`;
  const node = [process.execPath, '--input-type=module', '--eval', script, JSON.stringify({ address, key })];
  const { stdout } = await promisify(execFile)('sh', ['-c', 'ulimit -n 1024 && exec "$@"', 'sh', ...node]);
  expect(Number(stdout)).toBeLessThan(500);
});

test('a burst waits in the client, where a key that has a socket does not pass it, and a renewal does', async ({
  proxied,
  key,
}) => {
  const asked: string[] = [];
  let gate: PromiseWithResolvers<void> | undefined;
  async function spy(url, init) {
    if (url.endsWith('/acquire-for-me')) {
      asked.push(JSON.parse(init.body).key);
      await gate?.promise;
    }
    return fetch(url, init);
  }
  const locks = proxied({ fetch: spy, timeoutMs: PATIENT_MS });
  const held = await locks.acquire(`${key}-held`);
  const use = (name: string) => locks.withLock(name, () => {});
  await eventually(async () => {
    asked.length = 0;
    await use(key);
    expect(asked).toEqual([]);
  });

  gate = Promise.withResolvers();
  const calls = Array.from({ length: 70 }, (_, at) => use(key + at));
  let hasPassed = false;
  calls.push(
    locks.withLock(key, () => {
      hasPassed = true;
    }),
  );
  await held.renew();
  expect([asked.length < 70, hasPassed]).toEqual([true, false]);
  gate.resolve();
  await Promise.all(calls);
  expect(asked).toHaveLength(70);
});

test('leases with no socket are renewed together, and each hears its own answer', async ({
  proxied,
  direct,
  key,
}) => {
  const renewals: { id?: string; leases?: unknown[] }[] = [];
  function spy(url, init) {
    if (url.endsWith('/renew')) renewals.push(JSON.parse(init.body));
    return fetch(url, init);
  }
  const locks = proxied({ transport: 'http', fetch: spy, timeoutMs: PATIENT_MS });
  const leases = await Promise.all(
    Array.from({ length: 20 }, (_, at) => locks.acquire(key + at, { ttlMs: 12_000 })),
  );
  await direct.forceRelease(`${key}3`);

  await eventually(() => expect(leases[3].signal.reason).toMatchObject({ code: 'lease_lost' }));
  await eventually(async () => {
    const statuses = await Promise.all(leases.toSpliced(3, 1).map((lease) => direct.inspect(lease.key)));
    for (const { holders } of statuses)
      expect(holders[0].heldMs + holders[0].expiresInMs).toBeGreaterThan(14_000);
  });
  expect(leases.filter(({ signal }) => signal.aborted)).toHaveLength(1);
  expect(renewals.some(({ leases }) => leases?.length > 1)).toBe(true);
});
