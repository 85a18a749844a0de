// Writes the guide's files into a folder, and runs them as real processes beside a pretended provider.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join, resolve } from 'node:path';
import { expect, vi } from 'vitest';
import { docBlocks } from '../support/doc-blocks.ts';

/** The provider holds each call until the test answers it, unless its action has an entry in `answers`. */
async function startProvider() {
  const calls = [];
  const answers = {};
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://provider');
    const action = pathname.slice(1);
    const answer = (text, status = 200) => response.writeHead(status).end(text);
    calls.push({ action, id: searchParams.get('id'), answer, response });
    if (action in answers) answer(answers[action]);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const callsTo = (action) => calls.filter((call) => call.action === action);
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    answers,
    callsTo,
    /** Waits for a call, counted from 1. */
    async call(action, number) {
      await expect.poll(() => callsTo(action).length).toBeGreaterThanOrEqual(number);
      return callsTo(action)[number - 1];
    },
    stop: () => server.close().closeAllConnections(),
  };
}

/** Of a file that the guide gives twice, `version` picks the first or the last. */
export async function openShop({ url, token }, version: 'first' | 'last') {
  // Inside the repository, so that "herdlock" resolves to this package.
  mkdirSync('.tools', { recursive: true });
  const folder = resolve(mkdtempSync('.tools/guide-'));
  const blocks = docBlocks('docs/guide.md').filter(({ language }) => language === 'ts');
  for (const { file, code } of version === 'first' ? blocks.reverse() : blocks)
    writeFileSync(join(folder, file), code);
  writeFileSync(join(folder, 'locks.token'), `${token}\n`);

  const provider = await startProvider();
  const database = join(folder, 'shop.db');
  const env = {
    ...process.env,
    HERDLOCK_URL: url,
    HERDLOCK_TOKEN: token,
    PROVIDER_URL: provider.url,
    SHOP_DB: database,
    PORT: '0',
    NO_COLOR: '1',
  };
  const children = [];

  function start(...args) {
    const child = spawn(process.execPath, args, { cwd: folder, env });
    let output = '';
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (text) => {
        output += text;
      });
    }
    const exited = once(child, 'close').then(([code]) => code);
    children.push({ exited, output: () => output, kill: (signal) => child.kill(signal) });
    return children.at(-1);
  }

  async function startServer() {
    const server = start('server.ts');
    await vi.waitFor(() => expect(server.output()).toMatch(/port: \d+/), { timeout: 60_000 });
    const origin = `http://127.0.0.1:${/port: (\d+)/.exec(server.output())[1]}`;
    const send = (method) => (path, init?) => fetch(origin + path, { method, ...init });
    return { ...server, get: send('GET'), post: send('POST') };
  }

  async function close() {
    for (const child of children) child.kill('SIGKILL');
    await Promise.all(children.map(({ exited }) => exited));
    provider.stop();
    rmSync(folder, { recursive: true });
  }

  return { folder, database, provider, start, startServer, close };
}
