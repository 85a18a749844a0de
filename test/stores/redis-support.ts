import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster, createSentinel } from 'redis';
import { expect } from 'vitest';
import { partsOf } from '../../sdk/backends/backend.ts';
import { platform } from '../../sdk/platform/node.ts';
import { redis } from '../../sdk/redis.ts';
import { abortOf, eventually, lineUp } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { onPort } from './databases.ts';
import { HOUR_MS } from './server-test.ts';
import { PASSWORD, startServer } from './servers.ts';

const HOST = '127.0.0.1';

function closedLater(later, client) {
  client.on('error', () => {});
  later(() => ('call' in client ? client.disconnect() : client.isOpen && client.destroy()));
  return client;
}

/** Each makes an application's client. A `client` that loses its connection takes an hour to try again. */
export const IOREDIS = {
  client: (later, url, options = {}) =>
    closedLater(later, new Redis(url, { retryStrategy: () => HOUR_MS, ...options })),
  cluster: (later, port) =>
    closedLater(later, new Cluster([{ host: HOST, port }], { redisOptions: { password: PASSWORD } })),
  sentinel: (later, port) =>
    closedLater(later, new Redis({ sentinels: [{ host: HOST, port }], name: 'main', password: PASSWORD })),
};

export const NODE_REDIS = {
  client(later, url, options = {}) {
    const client = createClient({ url, socket: { reconnectStrategy: () => HOUR_MS }, ...options });
    closedLater(later, client)
      .connect()
      .catch(() => {});
    return client;
  },
  cluster: (later, port) =>
    closedLater(
      later,
      createCluster({ rootNodes: [{ url: `redis://${HOST}:${port}` }], defaults: { password: PASSWORD } }),
    ).connect(),
  sentinel: (later, port) =>
    closedLater(
      later,
      createSentinel({
        name: 'main',
        sentinelRootNodes: [{ host: HOST, port }],
        nodeClientOptions: { password: PASSWORD },
      }),
    ).connect(),
};

export const over = (client, options = {}) => redis({ client, timeoutMs: PATIENT_MS, ...options });

export const adminAt = (later, url: string) => closedLater(later, new Redis(url));

/** Runs the probe that decides a client's health. */
export async function isUp(backend): Promise<boolean> {
  const locker = partsOf(backend).connect(platform);
  return !(await locker.probe().finally(() => locker.close()));
}

export async function another(later, flags: string[] = []) {
  const started = await startServer('redis', ['--repl-diskless-sync-delay', '0', ...flags]);
  later(started.stop);
  return started;
}

export async function replicaOf(later, primary, flags: string[] = []) {
  const replica = await another(later, [
    '--replicaof',
    HOST,
    `${primary.port}`,
    '--masterauth',
    PASSWORD,
    ...flags,
  ]);
  const admin = adminAt(later, replica.url);
  await eventually(async () => expect(await admin.info('replication')).toContain('master_link_status:up'));
  return replica;
}

/** An address that can be made to lead to another server, as a host's name is in a failover. Open connections stay. */
export async function movableAddress(later, server) {
  let { port } = server;
  const sockets: Socket[] = [];
  const listener = createServer((client) => {
    const upstream = connect(port, HOST);
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      from.on('error', () => {}).on('close', () => to.destroy());
      from.pipe(to);
      sockets.push(from);
    }
  });
  await once(listener.listen(0, HOST), 'listening');
  later(() => {
    for (const socket of sockets) socket.destroy();
    listener.close();
  });
  return {
    url: onPort(server.url, (listener.address() as AddressInfo).port),
    leadTo(next) {
      port = next.port;
    },
  };
}

/** Only a wake-up can tell the second holder that it was forced out. */
export async function expectHandOverAndWakeUp(locks, rival, key: string) {
  const lease = await locks.acquire(key);
  const [waiter] = await lineUp(locks, key, () => rival.acquire(key));
  await lease.release();
  const second = await waiter;
  expect(await locks.forceRelease(key)).toBe(1);
  await abortOf(second);
  await Promise.all([locks.close(), rival.close()]);
}
