import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ALL, loading, PEERS, PORTABLE, STANDALONE } from './entry-points.ts';
import { contend, expectJob, expectSockets, program, resultFor, wayToService, withJob } from './job.ts';
import { project } from './project.ts';
import { bin, DENO, node, ROOT } from './tools.ts';

const WITHOUT_REQUIRE_ESM = [node(22), '--no-experimental-require-module'];
const RUNTIMES = {
  'Node 20': [node(20)],
  'Node 22 with no require(esm), as on AWS Lambda': WITHOUT_REQUIRE_ESM,
  'Node 24': [node(24)],
  'Node 26': [node(26)],
  Bun: [bin('bun'), '--no-install'],
  Deno: [DENO, 'run', '--allow-net', '--allow-env', '--allow-read'],
};
const FILES = { import: 'app.mjs', require: 'app.cjs' };

test('the first entry points need no peer, and the client and the pool need nothing of Node', () => {
  expect(STANDALONE).toEqual(expect.arrayContaining(['herdlock/sqlite', 'herdlock/testing']));
  expect(PORTABLE).toEqual(expect.arrayContaining(['herdlock', 'herdlock/pool']));
});

for (const [name, runtime] of Object.entries(RUNTIMES)) {
  test.each(['import', 'require'])(`${name} runs the job by %s`, async (by) => {
    const app = await project();
    app.write(FILES[by], program(by));
    await expectJob(app, [...runtime, FILES[by]], STANDALONE);
  });
}

test('with the optional peers, every entry point exports the same by import and by require', async () => {
  const app = await project();
  for (const peer of PEERS) app.link(peer, join(ROOT, 'node_modules', peer));
  const exported = [];
  for (const [by, file] of Object.entries(FILES)) {
    app.write(
      file,
      `${loading(by, ALL)}console.log(Object.values(entries).map((each) => Object.keys(each).sort()));`,
    );
    exported.push((await app.run([...WITHOUT_REQUIRE_ESM, file])).stdout);
  }
  expect(exported[0]).toContain('createLocks');
  expect(exported[1]).toBe(exported[0]);
});

test.each([
  ['one copy', [node(24)], true],
  ['two copies', WITHOUT_REQUIRE_ESM, false],
])('import and require mix in one process, as %s', async (_, runtime, isOneCopy) => {
  const app = await project();
  app.write(
    'app.cjs',
    `const assert = require('node:assert/strict');
    const { DatabaseSync } = require('node:sqlite');
    const all = (load) => Promise.all(['herdlock', 'herdlock/sqlite', 'herdlock/testing'].map(load));
    async function main() {
      const one = Object.assign({}, ...(await all((name) => require(name))));
      const other = Object.assign({}, ...(await all((name) => import(name))));
      assert.equal(one.createLocks === other.createLocks, ${isOneCopy});
      const group = one.quorum([one.testBackend(), other.testBackend(), other.testBackend()]);
      const memory = one.memory();
      const database = new DatabaseSync(':memory:');
      for (const [first, second] of [
        [memory, memory],
        [group, group],
        [one.sqlite({ path: 'locks.db' }), other.sqlite({ path: 'locks.db' })],
        [one.sqlite({ database }), other.sqlite({ database })],
      ]) {
        const lease = await one.createLocks({ backend: first }).acquire('k');
        const locks = other.createLocks({ backend: second });
        assert.equal(await locks.tryAcquire('k'), null);
        await assert.rejects(locks.acquire('k', { waitMs: 0 }), (error) =>
          [one, other].every(({ LockError }) => error instanceof LockError));
        const next = locks.acquire('k');
        await lease.release();
        assert.equal((await next).key, 'k');
      }
      console.log('finished');
    }
    main();`,
  );
  expect((await app.run([...runtime, 'app.cjs'])).stdout).toBe('finished\n');
});

const JEST = [node(20), bin('jest'), '--runInBand', '--no-cache'];

test('Jest runs the job', async () => {
  const app = await project();
  const result = JSON.stringify(resultFor(STANDALONE));
  app.write(
    'app.test.js',
    `${withJob('require')}
    test('job', async () => expect(await job(entries, process.env.KEY)).toEqual(${result}), 600_000);`,
  );
  const { proxy, env } = await wayToService();
  const { stderr } = await contend((KEY) => app.run(JEST, { ...env, KEY }));
  expect(stderr).toContain('1 passed, 1 total');
  expectSockets(proxy);
});

test('Jest takes a lock in memory under jsdom, which has no fetch', async () => {
  const app = await project();
  app.write(
    'app.test.js',
    `${loading('require')}
    const locks = entries.herdlock.createLocks({ backend: entries.herdlock.memory() });
    test('lock', async () => expect(await locks.withLock('k', () => locks.tryAcquire('k'))).toBeNull());`,
  );
  expect((await app.run([...JEST, '--env=jsdom'])).stderr).toContain('1 passed, 1 total');
});
