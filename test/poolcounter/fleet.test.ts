import { join } from 'node:path';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { sign } from '../access/sign.ts';
import { scratchFolder } from '../cli/herdlock.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { serve } from '../support/serve.ts';
import { dial, startGateway } from './wire.ts';

const service = await serve();
const locks = createLocks({ backend: edge({ url: service.url, token: service.token }) });
afterAll(() => locks.close().then(service.stop));

/** A client that holds `key` on one gateway, and one that waits for anyone on another. */
async function acrossGateways(key) {
  const gateways = await Promise.all([startGateway(service, '--ttl', '1h'), startGateway(service)]);
  const [holder, waiter] = await Promise.all(gateways.map(dial));
  expect(await holder.ask(`ACQ4ANY ${key} 1 9 600`)).toBe('LOCKED');
  await waiter.queue(`ACQ4ANY ${key} 1 9 600`);
  return { gateway: gateways[0], holder, waiter };
}

describe('several gateways', () => {
  test('a client on one gets DONE from work finished on another', async () => {
    const { holder, waiter } = await acrossGateways('finished');
    expect([await holder.ask('RELEASE'), await waiter.read()]).toEqual(['RELEASED', 'DONE']);
  });

  test('killing one frees its locks before they run out, and the work is not done', async () => {
    const { gateway, waiter } = await acrossGateways('killed');
    expect((await locks.inspect('killed')).holders[0].expiresInMs).toBeGreaterThan(3_000_000);
    await gateway.kill();
    expect(await waiter.read()).toBe('LOCKED');
  });

  test('SIGTERM frees its locks too, and is a clean exit', async () => {
    const { gateway, waiter } = await acrossGateways('stopped');
    expect(await gateway.kill('SIGTERM')).toBe(0);
    expect([await waiter.read(), gateway.log()]).toEqual(['LOCKED', '']);
  });
});

test('a key is the one that SDK users know by the same text', async () => {
  const key = 'Straße:東京:🐘';
  const client = await dial(await startGateway(service));
  const lease = await locks.acquire(key);
  await client.queue(`ACQ4ME ${Buffer.from(key).toString('latin1')} 1 9 600`);
  await lease.release();
  expect(await client.read()).toBe('LOCKED');
  const queued = Promise.withResolvers();
  const outcome = locks.acquireForAny(key, { onQueued: queued.resolve });
  await queued.promise;
  await client.ask('RELEASE');
  expect(await outcome).toMatchObject({ status: 'done' });
});

test('the RELEASE of a lost lock gets RELEASED, and leaves the older lock alone', async () => {
  const gateway = await startGateway(service);
  const client = await dial(gateway);
  await client.ask('ACQ4ME outer 1 1');
  await client.ask('ACQ4ME inner\x1b[2J 1 1');
  await locks.forceRelease('inner\x1b[2J');
  await expect.poll(gateway.log).toContain('inner\\u001b[2J');
  expect(await client.ask('RELEASE')).toBe('RELEASED');
  expect((await locks.inspect('outer')).holders).toHaveLength(1);
  expect([await client.ask('RELEASE'), await client.ask('RELEASE')]).toEqual(['RELEASED', 'NOT_LOCKED']);
});

test('a lock taken on the fallback still excludes others when the service is back', async () => {
  const own = await serve();
  onTestFinished(own.stop);
  const gateway = await startGateway(own, '--fallback', 'memory');
  const [holder, waiter] = await Promise.all([dial(gateway), dial(gateway)]);
  await own.kill();
  expect(await holder.ask('ACQ4ME page 1 9 600')).toBe('LOCKED');
  await expect.poll(gateway.log).toContain('unreachable');
  onTestFinished((await serve(own)).stop);
  await expect
    .poll(async () =>
      [await waiter.ask('ACQ4ME probe 9 9'), await waiter.ask('RELEASE'), gateway.log()].join(),
    )
    .toContain('is back');
  await waiter.queue('ACQ4ME page 1 9 600');
  expect([await holder.ask('RELEASE'), await waiter.read()]).toEqual(['RELEASED', 'LOCKED']);
});

test('a lock goes to the next waiter when the link of its gateway breaks', async () => {
  const proxy = await faultProxy(service);
  onTestFinished(proxy.stop);
  const gateways = await Promise.all([startGateway({ ...service, url: proxy.url }), startGateway(service)]);
  const [holder, waiter] = await Promise.all(gateways.map(dial));
  await holder.ask('ACQ4ANY cut 1 9 600');
  await waiter.queue('ACQ4ANY cut 1 9 600');
  proxy.cut();
  expect(await waiter.read()).toBe('LOCKED');
  await expect.poll(gateways[0].log).toContain('"cut"');
  expect(await holder.ask('RELEASE')).toBe('RELEASED');
});

describe('without the service', () => {
  const UNAVAILABLE = 'ERROR UNAVAILABLE The Herdlock gateway cannot reach its lock service.';

  test('an acquire that was held back until its client had gone is not sent', async () => {
    const proxy = await faultProxy(service);
    onTestFinished(proxy.stop);
    const gateway = await startGateway({ ...service, url: proxy.url });
    proxy.set('silent');
    const [first, gone] = await Promise.all([dial(gateway), dial(gateway)]);
    await first.write('ACQ4ME slow 1 9 600\n');
    await gone.ask('STATS UPTIME');
    gone.socket.end('ACQ4ME slow 1 9 600\n');
    expect([await first.read(), await gone.read()]).toEqual([UNAVAILABLE, 'TIMEOUT']);
  });

  test.each([
    [[], [UNAVAILABLE, UNAVAILABLE]],
    [
      ['--failsafe', 'grant'],
      ['LOCKED', 'LOCKED'],
    ],
    [
      ['--fallback', 'memory'],
      ['LOCKED', 'QUEUE_FULL'],
    ],
  ])('the flags %j answer %j', async (flags, replies) => {
    const gone = await serve();
    await gone.stop();
    const client = await dial(await startGateway(gone, ...flags));
    expect([await client.ask('ACQ4ME page 1 1'), await client.ask('ACQ4ME page 1 1')]).toEqual(replies);
  });

  test('gateways that share a SQLite fallback still share their work', async () => {
    const gone = await serve();
    await gone.stop();
    const flags = ['--fallback', `sqlite:${join(scratchFolder(), 'locks.db')}`];
    const gateways = await Promise.all([startGateway(gone, ...flags), startGateway(gone, ...flags)]);
    const [holder, waiter] = await Promise.all(gateways.map(dial));
    expect(await holder.ask('ACQ4ANY page 1 9 600')).toBe('LOCKED');
    await waiter.queue('ACQ4ANY page 1 9 600');
    expect([await holder.ask('RELEASE'), await waiter.read()]).toEqual(['RELEASED', 'DONE']);
  });

  test('a fallback that cannot be opened stops the gateway at its start', async () => {
    const folder = scratchFolder();
    await expect(startGateway(service, '--fallback', `sqlite:${folder}`)).rejects.toThrow(folder);
  });

  test('a wrong token stops the gateway at its start', async () => {
    await expect(startGateway({ ...service, token: 'wrong' }, '--failsafe', 'grant')).rejects.toThrow(
      /^exit 64: herdlock: The token is wrong.*\n$/,
    );
  });

  test('a scoped token serves its keys, and another key is an error, logged once, whatever the failsafe', async () => {
    const token = sign({ prefix: 'wiki:' }, service.token);
    const gateway = await startGateway({ ...service, token }, '--failsafe', 'grant');
    const client = await dial(gateway);
    for (const key of 'abc')
      expect(await client.ask(`ACQ4ME ${key} 1 1`)).toMatch(/^ERROR FORBIDDEN .*token does not cover/);
    expect(await client.ask('ACQ4ME wiki:a 1 1')).toBe('LOCKED');
    await gateway.kill('SIGTERM');
    expect(gateway.log()).toMatch(/^herdlock: .*token.*\n$/i);
  });
});

test.each([
  [['--failsafe', 'maybe'], '--failsafe takes deny or grant'],
  [['--fallback', ''], '--fallback takes'],
  [['--ttl', '5ms'], '--ttl takes'],
  [['--host', ''], '--host is empty'],
])('%j gets one line that names the mistake', async (flags, message) => {
  await expect(startGateway(service, ...flags)).rejects.toThrow(
    new RegExp(`^exit 64: herdlock: ${message}.*\n$`),
  );
});
