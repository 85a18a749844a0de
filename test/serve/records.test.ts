import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { expect, test } from 'vitest';
import { HOUR_MS, newId } from '../support/wire.ts';
import { socketForAll } from './links.ts';
import { clockAt, served } from './support.ts';

const rate = { rate: 1, perMs: HOUR_MS, waitMs: 0 };

function storedRecords({ dataDir }) {
  const db = new DatabaseSync(join(dataDir, 'locks.db'), { readOnly: true });
  const { count } = db.prepare('SELECT count(*) AS count FROM records').get();
  db.close();
  return count;
}

test("a result and a spend outlive the key's state, in the same turn and after a kill", async () => {
  const first = await served();
  const before = await socketForAll(first);
  const [key, id] = ['job 🔒\u0000', newId()];
  const again = [
    { link: 1, key, op: 'acquire-once', ref: 1 },
    { link: 2, key: 'api', op: 'throttle', ref: 1, ...rate },
  ];
  const answers = [{ status: 'done', value: 42 }, { status: 'timeout' }];
  before.send([
    { ...again[0], id },
    { link: 1, key, op: 'release', ref: 1, id, done: true, value: 42 },
    again[1],
    ...again,
  ]);
  expect(await before.take(5)).toMatchObject([
    { status: 'locked' },
    { status: 'released' },
    { status: 'spent' },
    ...answers,
  ]);
  await first.kill();
  const after = await socketForAll(await served({ dataDir: first.dataDir }));
  after.send(again);
  expect(await after.take(2)).toMatchObject(answers);
});

test('a waiter for a rate is let in by time alone', async () => {
  const client = await socketForAll(await served());
  const ask = { key: 'api', op: 'throttle', ref: 1, rate: 1, perMs: 300, waitMs: HOUR_MS };
  client.send([1, 2].map((link) => ({ link, ...ask })));
  expect(await client.take(3)).toMatchObject([
    { status: 'spent' },
    { status: 'queued' },
    { link: 2, status: 'spent' },
  ]);
});

test('records take no room in memory, and leave the file when they end', async () => {
  const first = await served();
  const client = await socketForAll(first);
  client.send(
    Array.from({ length: 2500 }, (_, link) => ({ link, key: `${link}`, op: 'throttle', ref: 1, ...rate })),
  );
  client.send([{ link: 0, key: 'lasting', op: 'throttle', ref: 1, ...rate, perMs: 24 * HOUR_MS }]);
  await client.take(2501);
  const metrics = await fetch(`${first.url}/metrics`, {
    headers: { authorization: `Bearer ${first.token}` },
  });
  expect(await metrics.text()).toContain('herdlock_keys 0\n');
  expect(storedRecords(first)).toBe(2501);
  await first.kill();
  const second = await served({ dataDir: first.dataDir, env: clockAt(Date.now() + 3 * HOUR_MS) });
  await expect.poll(() => storedRecords(second)).toBe(1);
});
