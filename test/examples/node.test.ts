import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { openBank, readBalance, writeBalances } from '../../examples/transfer.ts';
import { createLocks, edge } from '../../sdk/index.ts';
import { serve } from '../support/serve.ts';

const service = await serve();
const env = { ...process.env, HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token };
const locks = createLocks({ backend: edge({ url: service.url, token: service.token }) });
afterAll(async () => {
  await locks.close();
  await service.stop();
});

const run = async (example, ...args) =>
  (await promisify(execFile)(process.execPath, [`examples/${example}.ts`, ...args], { env })).stdout;

test('the demo loses updates only without the lock, computes once, and outlives a killed holder', async () => {
  const output = await run('demo/demo');
  expect(output).toMatch(/Without the lock the file says \d+, so [1-9]\d* updates were lost/);
  expect(output).toContain('With the lock the file says 400, so 0 updates were lost');
  expect(output).toContain('200 callers were answered, with 1 result from 1 computation');
  const [, before, after] = /fence (\d+), then (\d+)/.exec(output);
  expect(Number(after)).toBeGreaterThan(Number(before));
});

test('the job runs once per tick, even on a host that starts after it has ended', async () => {
  const together = await Promise.all([1, 2, 3].map(() => run('once-per-tick', '7')));
  const late = await run('once-per-tick', '7');
  expect([...together, late].filter((output) => output.includes('sending'))).toHaveLength(1);
  expect(await run('once-per-tick', '8')).toContain('sending');
});

test('a leader that is told to stop steps down before the next one leads', async () => {
  const lines = [];
  const candidate = (name) => {
    const child = spawn(process.execPath, ['examples/leader-election.ts'], { env });
    child.stdout.on('data', (text) => lines.push(`${name}: ${text}`));
    onTestFinished(() => void child.kill('SIGKILL'));
    return child;
  };
  const first = candidate('first');
  await expect.poll(() => lines.join()).toContain('first: leading');
  const second = candidate('second');
  await expect.poll(() => lines.join()).toContain('second: standing by at position 1');
  expect(lines.join()).not.toContain('second: leading');

  first.kill('SIGTERM');
  expect(await once(first, 'close')).toEqual([0, null]);
  expect(lines.join()).toContain('first: stepping down');
  await expect.poll(() => lines.join()).toContain('second: leading');
  second.kill('SIGTERM');
  expect(await once(second, 'close')).toEqual([0, null]);
  expect((await locks.inspect('leader')).holders).toEqual([]);
});

test('two processes together keep the slow API at three calls', async () => {
  const open = [];
  let most = 0;
  let answering = false;
  const answer = () => setImmediate(() => open.shift()?.end('found'));
  const api = createServer((_, response) => {
    most = Math.max(most, open.push(response));
    if (answering) answer();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void api.close());
  await once(api, 'listening');

  const outputs = Promise.all([1, 2].map(() => run('slow-api', `http://127.0.0.1:${api.address().port}`)));
  await expect.poll(async () => [open.length, (await locks.inspect('geocoder')).waiting]).toEqual([3, 17]);
  answering = true;
  open.forEach(answer);
  expect((await outputs).join('')).toBe('found\n'.repeat(20));
  expect(most).toBe(3);
});

test('transfers in both directions keep the total, and a stale holder is fenced out', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'herdlock-bank-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const path = join(folder, 'bank.db');
  using bank = openBank(path);

  const stale = await locks.acquireAll(['account:checking', 'account:savings']);
  expect(readBalance(bank, stale, 'checking') + readBalance(bank, stale, 'savings')).toBe(200);
  for (const key of stale.keys) await locks.forceRelease(key);

  const there = () => run('transfer', path, 'checking', 'savings', '10');
  const back = () => run('transfer', path, 'savings', 'checking', '3');
  await Promise.all([there(), back(), there(), back()]);
  expect(() => writeBalances(bank, stale, { checking: 0, savings: 200 })).toThrow('newer holder');
  expect(bank.prepare('SELECT balance FROM accounts ORDER BY name').all()).toEqual([
    { balance: 86 },
    { balance: 114 },
  ]);
});
