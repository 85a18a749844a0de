import { chmodSync } from 'node:fs';
import { expect } from 'vitest';
import { logName } from '../../sdk/backends/log/format.ts';
import { memory } from '../../sdk/index.ts';
import { makeCertificate } from '../support/certificates.ts';
import { abortOf, eventually, failsWith, untilCrowd } from '../support/lock-checks.ts';
import { reservePort } from '../support/reserve-port.ts';
import { onPort } from './databases.ts';
import { adminAt, another, expectHandOverAndWakeUp, isUp, over, replicaOf } from './redis-support.ts';
import { test } from './server-test.ts';
import { launch, PASSWORD, RECIPES, written } from './servers.ts';

/** A server with a plain `url`, and a second port for TLS. */
async function withTls(later, { names, checksClients = 'no' } = {}) {
  const { certFile, keyFile } = makeCertificate(names);
  const port = await reservePort();
  const { url } = await another(later, [
    ...['--tls-port', `${port}`, '--tls-auth-clients', checksClients],
    ...['--tls-cert-file', certFile, '--tls-key-file', keyFile, '--tls-ca-cert-file', certFile],
  ]);
  const withoutScheme = onPort(url, port);
  return { url, withoutScheme, secure: withoutScheme.replace('redis:', 'rediss:'), certFile, keyFile };
}

async function startCluster(later, shards: number) {
  const nodes = [];
  for (let shard = 0; shard < shards; shard++) {
    const bus = await reservePort();
    const flags = [
      '--cluster-enabled',
      'yes',
      '--cluster-announce-ip',
      '127.0.0.1',
      '--cluster-port',
      `${bus}`,
    ];
    const node = await another(later, flags);
    const admin = adminAt(later, node.url);
    await admin.call(
      'CLUSTER',
      'ADDSLOTSRANGE',
      (16384 / shards) * shard,
      (16384 / shards) * (shard + 1) - 1,
    );
    if (shard > 0) await admin.call('CLUSTER', 'MEET', '127.0.0.1', nodes[0].port, nodes[0].bus);
    nodes.push({ ...node, bus, admin });
  }
  for (const { admin } of nodes)
    await eventually(async () => expect(await admin.call('CLUSTER', 'INFO')).toContain('cluster_state:ok'));
  return nodes[0];
}

async function startSentinel(later, primary) {
  const settings = ({ port, folder }) => `port ${port}
bind 127.0.0.1
dir ${folder}
sentinel monitor main 127.0.0.1 ${primary.port} 1
sentinel auth-pass main ${PASSWORD}
`;
  function command(place) {
    const file = written(place.folder, 'sentinel.conf', settings(place));
    // A sentinel keeps its state in this file.
    chmodSync(file, 0o666);
    return [RECIPES.redis.command(place)[0], file, '--sentinel'];
  }
  const sentinel = await launch(
    'sentinel',
    { command, ready: /\+slave/, url: (port) => `redis://127.0.0.1:${port}` },
    [],
  );
  later(sentinel.stop);
  return sentinel;
}

export function setUpTests(driver, server, at) {
  const isRefused = (open, backend, key, wording) =>
    failsWith(open(backend, { fallback: memory() }).acquire(key), 'invalid', wording);

  test("an application's client works, and is left open", async ({ open, later, key }) => {
    const client = driver.client(later, server.url);
    await expectHandOverAndWakeUp(open(over(client)), open(over(client)), key);
    expect(await client.ping()).toBe('PONG');
  });

  test("a client's keyPrefix must be repeated, and then a URL can meet it", async ({ open, later, key }) => {
    const client = driver.client(later, server.url, { keyPrefix: 'app:' });
    for (const options of [{}, { keyPrefix: 'other:' }])
      expect(() => over(client, options)).toThrow(/keyPrefix "app:"/);
    await client.ping();
    const backend = over(client, { keyPrefix: 'app:' });
    await expectHandOverAndWakeUp(open(backend), open(at(`${server.url}?keyPrefix=app:`)), key);
    expect(await adminAt(later, server.url).keys(`*${logName(key)}`)).toEqual([
      `app:herdlock:${logName(key)}`,
    ]);
  });

  test('TLS is used in whichever way a URL asks for it', async ({ open, later, key }) => {
    const { url, withoutScheme, secure, certFile } = await withTls(later);
    const trusted = `ssl_ca_certs=${certFile}`;
    await expectHandOverAndWakeUp(open(at(url)), open(at(`${secure}?${trusted}`)), key);
    await open(at(url)).acquire(key);
    for (const each of [
      `${withoutScheme}?ssl=true&${trusted}`,
      `${withoutScheme}?${trusted}`,
      `${secure.replace('rediss:', 'valkeys:')}/0?ssl_cert_reqs=CERT_REQUIRED&${trusted}`,
      `${secure}?ssl_cert_reqs=none`,
    ])
      expect(await open(at(each)).tryAcquire(key)).toBeNull();
  });

  test('an untrusted certificate is no outage', async ({ open, later, key }) => {
    const { withoutScheme, secure } = await withTls(later);
    const backends = [secure, `${withoutScheme}?ssl=True`, `${withoutScheme}?tls=1`].map((url) => at(url));
    for (const backend of [...backends, over(driver.client(later, secure))])
      await isRefused(open, backend, key, /self.signed certificate/);
  });

  test("a certificate for another host's name is no outage", async ({ open, later, key }) => {
    const { secure, certFile } = await withTls(later, { names: 'DNS:other.test' });
    await isRefused(open, at(`${secure}?ssl_ca_certs=${certFile}`), key, 'does not match');
  });

  test("a client's certificate is sent, and the lack of one is no outage", async ({ open, later, key }) => {
    const { secure, certFile, keyFile } = await withTls(later, { checksClients: 'yes' });
    const url = `${secure}?ssl_ca_certs=${certFile}`;
    await open(at(`${url}&ssl_certfile=${certFile}&ssl_keyfile=${keyFile}`)).acquire(key);
    await isRefused(open, at(url), key, 'certificate');
  });

  test('TLS against a plain port is no outage, and nor is the reverse', async ({ open, later, key }) => {
    const { url, withoutScheme } = await withTls(later);
    const secure = url.replace('redis:', 'rediss:');
    for (const backend of [
      at(secure),
      at(`${url}?ssl=true`, { timeoutMs: 5000 }),
      over(driver.client(later, secure)),
    ])
      await isRefused(open, backend, key, /speaks? TLS/);
    for (const each of [withoutScheme, withoutScheme.replace(`:${PASSWORD}@`, '')])
      await isRefused(open, at(each), key, 'Use rediss://');
  });

  test('a Unix socket, and a login or a database in the query, are honoured', async ({
    open,
    later,
    key,
  }) => {
    const { url } = await another(later, ['--unixsocket', 'socket']);
    const admin = adminAt(later, url);
    const path = `${(await admin.config('GET', 'dir'))[1]}/socket`;
    await expectHandOverAndWakeUp(open(at(`${url}/2`)), open(at(`unix://:${PASSWORD}@${path}?db=2`)), key);
    await open(at(`${url}/2`)).acquire(key);
    for (const each of [
      `redis+unix://${path}?db=2&password=${PASSWORD}`,
      `${url.replace('//:', '//default:')}/2?family=0&protocol=3&client_name=shop`,
    ])
      expect(await open(at(each)).tryAcquire(key)).toBeNull();
    expect(await admin.client('LIST')).toContain('name=shop');
  });

  test.for(['yes', 'no'])(
    'a replica is refused, with replica-read-only %s',
    async (value, { open, later, key }) => {
      const replica = await replicaOf(later, await another(later), ['--replica-read-only', value]);
      await isRefused(open, at(replica.url), key, 'replica');
      expect(await isUp(at(replica.url))).toBe(false);
    },
  );

  test('a server that becomes a replica is an outage, and health is down', async ({ open, later, key }) => {
    const { url } = await another(later);
    const locks = open(at(url, { timeoutMs: 1500 }), { fallback: memory() });
    await eventually(() => locks.withLock(key, () => {}, { minScope: 'shard' }));
    await adminAt(later, url).replicaof('127.0.0.1', `${server.port}`);
    expect((await locks.acquire(key)).scope).toBe('process');
    await eventually(() => expect(locks.health.state).toBe('down'));
  });

  test('a server that takes no more clients is no outage', async ({ open, later, key }) => {
    const { url } = await another(later, ['--maxclients', '1']);
    const admin = adminAt(later, url);
    await eventually(() => admin.ping());
    await failsWith(
      open(at(url), { fallback: memory() }).acquire(key),
      'queue_full',
      'max number of clients',
    );
  });

  test("a cluster works through the driver's, and its URL says so at once", async ({ open, later, key }) => {
    const { url, port } = await startCluster(later, 2);
    const client = await driver.cluster(later, port);
    for (let count = 0; count < 9; count++) {
      await isRefused(open, at(url), `${key}${count}`, /createCluster/);
      await expectHandOverAndWakeUp(open(over(client)), open(over(client)), `${key}${count}`);
    }
  });

  test('a cluster with one shard works by URL', async ({ open, later, key }) => {
    const { url } = await startCluster(later, 1);
    await expectHandOverAndWakeUp(open(at(url)), open(at(url)), key);
  });

  test('wake-ups follow a failover by Sentinel', async ({ open, later, key }) => {
    const old = await another(later);
    const next = await replicaOf(later, old);
    const sentinel = await startSentinel(later, old);
    const lease = await open(over(await driver.sentinel(later, sentinel.port))).acquire(key);
    await untilCrowd(open(at(next.url)), key, { holding: 1 });
    const [admin, nextAdmin] = [adminAt(later, sentinel.url), adminAt(later, next.url)];
    await eventually(() => admin.call('SENTINEL', 'FAILOVER', 'main'));
    await eventually(async () =>
      expect(await admin.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', 'main')).toContain(`${next.port}`),
    );
    await old.kill();
    await eventually(async () => expect(await nextAdmin.pubsub('CHANNELS', 'herdlock-*')).toHaveLength(2));
    await open(at(next.url)).forceRelease(key);
    await abortOf(lease);
  });

  test('a closed client leaves no connection', async ({ open, proxyTo, key }) => {
    const proxy = await proxyTo(server);
    await expectHandOverAndWakeUp(open(at(proxy.url)), open(at(proxy.url)), key);
    await eventually(() => expect(proxy.counts.open).toBe(0));
  });
}
