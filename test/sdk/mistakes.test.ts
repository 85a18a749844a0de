import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { expect } from 'vitest';
import { createLocks, edge, failover, memory, quorum } from '../../sdk/index.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { test } from '../support/lock-test.ts';

test('one place as both backend and fallback is refused, since each call would wait for itself', () => {
  const shared = memory();
  const makers = [
    () => shared,
    () => sqlite({ path: 'never-opened.db' }),
    () => edge({ url: 'http://127.0.0.1', token: 't' }),
  ];
  for (const make of makers)
    expect(() => createLocks({ backend: make(), fallback: make() })).toThrow(/must differ/);
  expect(() => createLocks({ backend: memory(), fallback: memory() })).not.toThrow();
});

test('so is a fallback that is one of the members, or the same file by another name', ({
  folder,
  onTestFinished,
}) => {
  const at = (host, name?) => edge({ url: `http://${host}`, token: 't', name });
  const [a, b] = [at('127.0.0.1', 'a'), at('127.0.0.2')];
  const path = join(folder, 'locks.db');
  const database = new Database(path);
  onTestFinished(() => void database.close());
  symlinkSync(folder, join(folder, 'link'));
  for (const [backend, fallback] of [
    [failover([a, b]), a],
    [b, quorum([a, b])],
    [a, at('127.0.0.1', 'another name')],
    [sqlite({ path }), sqlite({ database })],
    [sqlite({ path: join(folder, 'new.db') }), sqlite({ path: join(folder, 'link/new.db') })],
  ]) {
    expect(() => createLocks({ backend, fallback })).toThrow(/must differ/);
  }
  expect(() => createLocks({ backend: failover([a, b]), fallback: at('127.0.0.3') })).not.toThrow();
});

test('a signal in place of the options is refused, not ignored', async () => {
  await using locks = createLocks({ backend: memory() });
  await expect(locks.acquire('k', new AbortController().signal)).rejects.toThrow(
    'options must be a plain object',
  );
});

test('a lease that is lost because its renewals were refused says why they were', async () => {
  const fetch = async (url) =>
    url.endsWith('/acquire-for-me')
      ? Response.json({ status: 'locked', id: 'x'.repeat(16), fence: 1, ttlMs: 2000, validForMs: 2000 })
      : Response.json({ status: 'unauthorized', message: 'The token has expired.' }, { status: 401 });
  await using locks = createLocks({ backend: edge({ fetch, token: 't', transport: 'http' }) });
  const lease = await locks.acquire('k');
  await expect(lease.renew()).rejects.toMatchObject({ code: 'unauthorized' });
  await expect.poll(() => lease.signal.reason?.message).toContain('The token has expired.');
});
