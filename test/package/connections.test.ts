// How the packed SDK connects, on each runtime, behind a proxy that ends TLS and offers HTTP/2.
import { randomUUID } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { makeCertificate } from '../support/certificates.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { forwardProxy } from '../support/forward-proxy.ts';
import { tlsProxy } from '../support/tls-proxy.ts';
import { HOUR_MS, routes } from '../support/wire.ts';
import { STANDALONE } from './entry-points.ts';
import { contend, program, resultFor, wayToService } from './job.ts';
import { project } from './project.ts';
import { bin, DENO, node, tool } from './tools.ts';

async function behindTls() {
  const { proxy, env } = await wayToService();
  const tls = await tlsProxy(proxy);
  return {
    service: proxy,
    tls,
    plain: env,
    env: { ...env, HERDLOCK_URL: tls.url, NODE_EXTRA_CA_CERTS: tls.certFile },
  };
}

test.each([20, 26])('Node %i trusts NODE_EXTRA_CA_CERTS, and waits on sockets', async (version) => {
  const app = await project();
  app.write('app.mjs', program('import'));
  const { tls, env } = await behindTls();
  const { stdout } = await contend((KEY) => app.run([node(version), 'app.mjs'], { ...env, KEY }));
  expect(JSON.parse(stdout)).toEqual(resultFor(STANDALONE));
  expect(tls.counts.upgrades).toBeGreaterThanOrEqual(3);
});

test.each([20, 22])(
  'Node %i trusts a certificate that only the dispatcher of fetch was given',
  async (version) => {
    const app = await project();
    app.link('undici', tool('undici'));
    app.write('app.mjs', program('import'));
    app.write(
      'dispatcher.cjs',
      `const { Agent, setGlobalDispatcher } = require('undici');
    setGlobalDispatcher(new Agent({ connect: { ca: require('node:fs').readFileSync(process.env.CA) } }));`,
    );
    const { tls, plain } = await behindTls();
    const env = { ...plain, HERDLOCK_URL: tls.url, CA: tls.certFile };
    const command = [node(version), '--require=./dispatcher.cjs', 'app.mjs'];
    const { stdout } = await contend((KEY) => app.run(command, { ...env, KEY }));
    expect(JSON.parse(stdout)).toEqual(resultFor(STANDALONE));
  },
);

const THROUGH_FETCH = '{ fetch: (url, init) => fetch(url, init) }';
// Node exports no `Agent`, but its global dispatcher is one.
const THROUGH_HTTP_2 = `{ transport: 'http', fetch: (url, init) => fetch(url, { ...init, dispatcher:
  (globalThis.agent ??= new globalThis[Symbol.for('undici.globalDispatcher.1')].constructor({ allowH2: true })) }) }`;

// Where there is a proxy, it is on the far side of the network that fails.
test.each([
  ['Node 26', [node(26)], '{}'],
  ["Node 26 with the user's fetch", [node(26)], THROUGH_FETCH],
  [
    "Node 26 with the user's fetch, over HTTP alone",
    [node(26)],
    `{ ...${THROUGH_FETCH}, transport: 'http' }`,
  ],
  ['Node 26 with a proxy', [node(26), '--use-env-proxy'], '{}'],
  ['Node 24 with a proxy', [node(24), '--use-env-proxy'], "{ transport: 'http' }"],
  ["Node 24 with the user's fetch over HTTP/2", [node(24)], THROUGH_HTTP_2],
  ["Node 20 with the user's fetch", [node(20)], THROUGH_FETCH],
  ['Bun', [bin('bun'), '--no-install'], '{}'],
  ['Deno', [DENO, 'run', '--allow-net', '--allow-env', '--allow-read'], '{}'],
])('on %s, open connections that go silent are no outage', async (_, runtime, options) => {
  const { service, tls, plain, env } = await behindTls();
  // Deno refuses a certificate that is its own authority.
  const isPlain = runtime.includes(DENO);
  const hasProxy = runtime.includes('--use-env-proxy');
  const network = await faultProxy(hasProxy ? await forwardProxy(tls.port) : isPlain ? service : tls);
  onTestFinished(() => network.stop());
  const KEY = randomUUID();
  await routes(plain.HERDLOCK_URL, plain.HERDLOCK_TOKEN).post('acquire-for-me', { key: KEY, ttlMs: HOUR_MS });
  const app = await project();
  app.write(
    'app.mjs',
    `import { existsSync } from 'node:fs';
    import { setTimeout } from 'node:timers/promises';
    import { createLocks, edge, memory } from 'herdlock';
    const { HERDLOCK_URL: url, HERDLOCK_TOKEN: token, KEY } = process.env;
    await (await fetch(url + '/healthz')).text();
    const locks = createLocks({ backend: edge({ url, token, ...${options} }), fallback: memory() });
    await Promise.all(Array.from({ length: 12 }, () => locks.inspect(KEY)));
    console.log('connected');
    while (!existsSync('frozen')) await setTimeout(10);
    console.log((await locks.tryAcquire(KEY))?.scope ?? 'busy');
    console.log((await locks.tryAcquire(KEY + '-free')).scope);`,
  );
  const { printed, ended } = app.start([...runtime, 'app.mjs'], {
    ...env,
    KEY,
    HERDLOCK_URL: isPlain ? network.url : `https://127.0.0.1:${network.port}`,
    ...(hasProxy && { HTTPS_PROXY: network.url, https_proxy: network.url, NO_PROXY: '', no_proxy: '' }),
  });
  await expect.poll(() => printed.stdout).toBe('connected\n');
  network.freeze();
  app.write('frozen', '');
  expect(await ended).toMatchObject({ stdout: 'connected\nbusy\nglobal\n' });
});

test.each([
  ['Bun', [bin('bun'), '--no-install']],
  ['Deno', [DENO, 'run', '--allow-net', '--allow-env']],
])('on %s, an untrusted certificate and TLS against a plain port are no outage', async (_, runtime) => {
  const { tls, plain } = await behindTls();
  const app = await project();
  app.write(
    'app.mjs',
    `import { createLocks, memory } from 'herdlock';
    console.log(await createLocks({ fallback: memory() }).acquire('k').catch((error) => error.code));`,
  );
  for (const HERDLOCK_URL of [tls.url, plain.HERDLOCK_URL.replace('http', 'https')]) {
    // With this variable, Deno's `node:https` would ask for one more permission.
    const env = { ...plain, HERDLOCK_URL, NODE_EXTRA_CA_CERTS: makeCertificate().certFile };
    expect((await app.run([...runtime, 'app.mjs'], env)).stdout).toBe('invalid\n');
  }
});

test("on Node 26, a slow service keeps the HTTP/2 connection that the application's own fetch shares", async () => {
  const { service, tls, env } = await behindTls();
  const app = await project();
  app.write(
    'app.mjs',
    `import { createLocks, edge } from 'herdlock';
    const { HERDLOCK_URL: url, HERDLOCK_TOKEN: token } = process.env;
    const backend = edge({ url, token, transport: 'http', fetch: (to, init) => fetch(to, init) });
    void createLocks({ backend }).inspect('k').catch(() => {});
    console.log((await fetch(url + '/healthz?own')).status);`,
  );
  service.set('no-replies');
  const running = app.run([node(26), 'app.mjs'], env);
  // By the fourth probe, a connection that was taken for dead would have been closed.
  await expect
    .poll(() => service.requests.filter((line) => line === 'GET /healthz').length)
    .toBeGreaterThan(3);
  service.set('pass');
  expect((await running).stdout).toBe('200\n');
  expect(tls.counts.sessions).toBeGreaterThan(0);
});

test('on Node 26 behind a proxy, sockets stay open though the service offers them over HTTP/2', async () => {
  const app = await project();
  app.write('app.mjs', program('import'));
  const { tls, env } = await behindTls();
  const { url } = await forwardProxy(tls.port);
  const proxied = { ...env, HTTPS_PROXY: url, https_proxy: url, NO_PROXY: '', no_proxy: '' };
  const { stdout } = await contend((KEY) =>
    app.run([node(26), '--use-env-proxy', 'app.mjs'], { ...proxied, KEY }),
  );
  expect(JSON.parse(stdout)).toEqual(resultFor(STANDALONE));
  expect(tls.counts.upgrades).toBeGreaterThanOrEqual(3);
});

test('on Node 26, a dispatcher that insists on HTTP/2 does not keep the process alive', async () => {
  const app = await project();
  app.write('app.mjs', program('import'));
  app.link('undici', tool('undici8'));
  app.write(
    'dispatcher.mjs',
    `import { Agent, setGlobalDispatcher } from 'undici';
    setGlobalDispatcher(new Agent({ connect: { allowH2: true } }));`,
  );
  const { env } = await behindTls();
  const { stdout } = await contend((KEY) =>
    app.run([node(26), '--import=./dispatcher.mjs', 'app.mjs'], { ...env, KEY }),
  );
  expect(JSON.parse(stdout)).toEqual(resultFor(STANDALONE));
});

test('an application that uses only the service loads no database code', async () => {
  const app = await project();
  app.write(
    'app.mjs',
    `import { readFileSync } from 'node:fs';
    import { registerHooks } from 'node:module';
    let loaded = '';
    registerHooks({ load(url, context, next) {
      if (url.startsWith('file:')) loaded += readFileSync(new URL(url), 'utf8');
      return next(url, context);
    } });
    const { createLocks } = await import('herdlock');
    await createLocks().withLock('k', () => {});
    const signs = () => ['CREATE TABLE', 'redis.call', 'hasMissedNews'].filter((sign) => loaded.includes(sign));
    const before = signs();
    await Promise.all(['postgres', 'redis'].map((name) => import('herdlock/' + name)));
    console.log(JSON.stringify([before, signs().length]));`,
  );
  const { stdout } = await app.run([node(24), 'app.mjs'], (await wayToService()).env);
  expect(JSON.parse(stdout)).toEqual([[], 3]);
});
