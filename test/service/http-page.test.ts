import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { promisify } from 'node:util';
import { convertV4MiniflareOptions, Miniflare } from 'miniflare';
import { expect, onTestFinished, test } from 'vitest';
import { manifest } from '../../sdk/extras/testing/manifest.ts';
import { HTTP_CODES } from '../../src/protocol/messages.ts';
import { curlSpy } from '../support/curl-spy.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { served } from './served.ts';

const { url, token, post, status, untilWaiting } = await served();
const variables = { HERDLOCK_URL: url, HERDLOCK_TOKEN: token };
const blockUnder = (word) => docBlocks('docs/http.md').find(({ heading }) => heading.includes(word)).code;

/** Runs a block as a Worker. Its calls to the report's server gather in `builds`, for the test to answer. */
async function edgeFunction(script, overrides = {}) {
  const builds = [];
  const reports = createServer(({ headers }, response) =>
    builds.push({ fence: Number(headers.fence), response }),
  );
  await once(reports.listen(0, '127.0.0.1'), 'listening');
  const bindings = { ...variables, REPORT_URL: `http://127.0.0.1:${reports.address().port}`, ...overrides };
  const { compatibilityDate } = manifest;
  const miniflare = new Miniflare(
    convertV4MiniflareOptions({ cf: false, modules: true, script, compatibilityDate, bindings }),
  );
  onTestFinished(async () => {
    await miniflare.dispose();
    reports.close();
  });
  return {
    builds,
    build: (index) =>
      expect
        .poll(() => builds[index])
        .toBeDefined()
        .then(() => builds[index]),
    async visit() {
      const response = await miniflare.dispatchFetch('http://localhost/');
      return `${response.status} ${await response.text()}`;
    },
  };
}

test('the curl script takes and frees the lock, and does not run while another has it', async () => {
  const key = 'nightly-backup';
  const { PATH, seenArguments } = curlSpy();
  const run = (change) =>
    promisify(execFile)('sh', ['-c', blockUnder('curl')], {
      env: { ...process.env, ...variables, PATH, ...change },
    });
  expect((await run()).stdout).toBe('Backing up\n{"status":"released"}');
  expect(seenArguments()).not.toMatch(/Bearer|"id"/);
  await expect(run({ HERDLOCK_TOKEN: 'wrong' })).rejects.toMatchObject({ code: 69, stdout: '' });
  expect(await post('acquire-for-me', { key, waitMs: 0, ttlMs: 60_000 })).toMatchObject({ status: 'locked' });
  await expect(run()).rejects.toMatchObject({
    code: 75,
    stdout: '',
    stderr: expect.stringContaining('timeout'),
  });
});

test('the script for once sends one mail, and again after the operator has forgotten it', async () => {
  const [helper] = blockUnder('curl').split('\nif ');
  const [send, operate] = docBlocks('docs/http.md').filter(({ heading }) => heading.includes('Once'));
  const run = async ({ code }) =>
    (await promisify(execFile)('sh', ['-c', `${helper}${code}`], { env: { ...process.env, ...variables } }))
      .stdout;
  expect([await run(send), await run(send)]).toEqual(['Sending\n', 'Already sent\n']);
  expect(await run(operate)).toMatch(/"reason":"bounces".*"forgotten","count":1/);
  await post('set-limit', { key: 'mail', limit: null });
  expect(await run(send)).toBe('Sending\n');
});

test('the function that uses fetch builds one report at a time, under rising fences', async () => {
  const { visit, build, builds } = await edgeFunction(blockUnder('fetch'));
  const visits = [visit(), visit()];
  const first = await build(0);
  await untilWaiting('report', 1);
  expect(builds).toHaveLength(1);
  first.response.end('one');
  const second = await build(1);
  second.response.end('two');
  expect(second.fence).toBeGreaterThan(first.fence);
  expect((await Promise.all(visits)).sort()).toEqual(['200 one', '200 two']);
  expect((await status('report')).holders).toEqual([]);
});

test('the function that uses WebSocket passes a failed build on, and shares one that worked', async () => {
  const { visit, build, builds } = await edgeFunction(blockUnder('WebSocket'));
  const visits = Array.from({ length: 4 }, visit);
  await untilWaiting('report', 3);
  (await build(0)).response.writeHead(500).end();
  (await build(1)).response.end('shared');
  const replies = (await Promise.all(visits)).sort();
  expect(replies).toEqual(['200 shared', '200 shared', '200 shared', expect.stringMatching(/^502/)]);
  expect(builds).toHaveLength(2);
});

test.for(['fetch', 'WebSocket'])(
  'with a wrong token, the function that uses %s builds nothing',
  async (word) => {
    const { visit, builds } = await edgeFunction(blockUnder(word), { HERDLOCK_TOKEN: 'wrong' });
    expect(await visit()).toMatch(/^503/);
    expect(builds).toEqual([]);
  },
);

test('the page lists every route and every status', async () => {
  // The formatter pads the cells of a table.
  const page = readFileSync(new URL('../../docs/http.md', import.meta.url), 'utf8').replace(/ +/g, ' ');
  const { paths } = await (await fetch(`${url}/openapi.json`)).json();
  for (const [path, methods] of Object.entries(paths)) {
    expect(page).toContain(`| \`${Object.keys(methods)[0].toUpperCase()} ${path}`);
  }
  for (const [name, code] of Object.entries(HTTP_CODES)) expect(page).toContain(`| \`${name}\` | ${code} |`);
});
