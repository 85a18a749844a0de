import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { serve } from '../support/serve.ts';

const node = (args, env = {}) =>
  promisify(execFile)(process.execPath, args, {
    cwd: import.meta.dirname,
    env: { ...process.env, ...env },
    timeout: 50_000,
  });

test('three processes stay under one limit, and reach it', async () => {
  const [processes, limit, loansEach] = [3, 4, 20];
  const { url, token, stop } = await serve();
  const locks = createLocks({ backend: edge({ url, token }) });
  const queries = [];
  let most = 0;
  const database = createServer((socket) =>
    socket.on('data', () => {
      most = Math.max(most, queries.push(socket));
    }),
  );
  await once(database.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => locks.close().then(() => Promise.all([stop(), database.close()])));

  const args = ['borrower.ts', database.address().port, limit, loansEach].map(String);
  const fleet = Promise.all(
    Array.from({ length: processes }, () => node(args, { HERDLOCK_URL: url, HERDLOCK_TOKEN: token })),
  );
  // No query is answered until every process has asked for all that its own max allows.
  await expect.poll(async () => (await locks.inspect('database')).waiting).toBe((processes - 1) * limit);
  for (let left = processes * loansEach; left > 0; left--) {
    await expect.poll(() => queries.length).toBeGreaterThanOrEqual(Math.min(limit, left));
    queries.shift().write('!');
  }
  await fleet;
  expect(most).toBe(limit);
  expect((await locks.inspect('database')).holders).toEqual([]);
});

test('a waiter keeps Node alive, and an idle pool does not', async () => {
  const script = `
    import { createPool } from 'herdlock/pool';
    const pool = createPool({ create: () => 'served', max: 1, idleMs: 3_600_000, waitMs: Infinity });
    const loan = await pool.acquire();
    setTimeout(loan.release, 100).unref();
    await pool.use((value) => console.log(value));
    process.on('exit', () => console.log('idle', pool.stats.idle));`;
  expect((await node(['--input-type=module', '--eval', script])).stdout).toBe('served\nidle 1\n');
});
