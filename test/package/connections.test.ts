// How the packed SDK connects, on each Node, behind a proxy that ends TLS and offers HTTP/2.
import { expect, onTestFinished, test } from 'vitest';
import { faultProxy } from '../support/fault-proxy.ts';
import { tlsProxy } from '../support/tls-proxy.ts';
import { HOUR_MS, routes } from '../support/wire.ts';
import { STANDALONE } from './entry-points.ts';
import { contend, program, resultFor, wayToService } from './job.ts';
import { project } from './project.ts';
import { node, tool } from './tools.ts';

async function behindTls() {
  const { proxy, env } = await wayToService();
  const tls = await tlsProxy(proxy);
  return { tls, plain: env, env: { ...env, HERDLOCK_URL: tls.url, NODE_EXTRA_CA_CERTS: tls.certFile } };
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

test('on Node 26, open connections that go silent are no outage, also after fetch has been used', async () => {
  const { tls, plain, env } = await behindTls();
  const network = await faultProxy(tls);
  onTestFinished(() => network.stop());
  await routes(plain.HERDLOCK_URL, plain.HERDLOCK_TOKEN).post('acquire-for-me', {
    key: 'held',
    ttlMs: HOUR_MS,
  });
  const app = await project();
  app.write(
    'app.mjs',
    `import { existsSync } from 'node:fs';
    import { setTimeout } from 'node:timers/promises';
    import { createLocks, memory } from 'herdlock';
    await fetch(process.env.HERDLOCK_URL + '/healthz');
    const locks = createLocks({ fallback: memory() });
    await Promise.all(Array.from({ length: 12 }, () => locks.inspect('held')));
    console.log('connected');
    while (!existsSync('frozen')) await setTimeout(10);
    console.log((await locks.tryAcquire('held'))?.scope ?? 'busy');`,
  );
  const { printed, ended } = app.start([node(26), 'app.mjs'], {
    ...env,
    HERDLOCK_URL: `https://127.0.0.1:${network.port}`,
  });
  await expect.poll(() => printed.stdout).toBe('connected\n');
  network.freeze();
  app.write('frozen', '');
  expect(await ended).toMatchObject({ stdout: 'connected\nbusy\n' });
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
