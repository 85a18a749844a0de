import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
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
