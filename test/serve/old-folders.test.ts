// Each sample is the folder that a real release left when it was killed, and the replies that it had given.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { scratchFolder } from '../cli/herdlock.ts';
import { HOUR_MS } from '../support/wire.ts';
import { socketForAll } from './links.ts';
import { clockAt, hasStrace, injecting, served } from './support.ts';

function unpack(release) {
  const dataDir = scratchFolder();
  const sample = join(import.meta.dirname, 'samples', release);
  execFileSync('tar', ['-xzf', `${sample}.tar.gz`, '--no-same-owner', '-C', dataDir]);
  const replies = JSON.parse(readFileSync(`${sample}.json`, 'utf8'));
  // The clock is behind the sample's fences, so only the import can keep them rising.
  return { ...replies, folder: { dataDir, env: clockAt(replies.madeAtMs - 60_000) } };
}

async function expectWhole(service, { held, seats, released, ticket }) {
  const tryFor = (key, terms = {}) => service.post('acquire-for-me', { key, waitMs: 0, ...terms });
  expect((await tryFor('released')).fence).toBeGreaterThan(released.fence);
  expect(await tryFor(held.key)).toMatchObject({
    status: 'timeout',
    message: expect.stringContaining('ada'),
  });
  expect(await tryFor('seats', { limit: 2 })).toMatchObject({ status: 'timeout' });
  expect(await tryFor('min-hold')).toMatchObject({ status: 'timeout' });
  for (const lease of [held, ...seats])
    expect(await service.post('renew', lease)).toEqual({ ...lease, status: 'renewed' });
  const locks = createLocks({ backend: edge({ url: service.url, token: service.token }) });
  expect(await (await locks.resume(ticket)).release()).toBe(true);
  await locks.close();
}

test.for(['1871ef8', 'ea9786a'])('the folder of %s opens whole, also after a kill', async (release) => {
  const sample = unpack(release);
  const { dataDir } = sample.folder;
  const first = await served(sample.folder);
  await first.status('seats');
  await expect.poll(() => readdirSync(dataDir, { recursive: true }).length).toBe(5);
  await first.kill();
  await expectWhole(await served(sample.folder), sample);
  // An earlier release needs a folder of this name, and so cannot start here and grant the keys again.
  expect(statSync(join(dataDir, 'objects')).isFile()).toBe(true);
});

test('an imported lease that is released does not come back, in the same turn or after a kill', async () => {
  const { folder, held } = unpack('ea9786a');
  const first = await served(folder);
  const client = await socketForAll(first);
  const { key, id } = held;
  client.send([
    { link: 1, key, op: 'release', ref: 1, id },
    { link: 1, key, op: 'watch' },
  ]);
  expect(await client.take(2)).toMatchObject([{ status: 'released' }, { holders: [] }]);
  await first.kill();
  expect((await (await served(folder)).status(key)).holders).toEqual([]);
});

test('imported leases end on time', async () => {
  const { folder, held, madeAtMs } = unpack('ea9786a');
  const service = await served({ ...folder, env: clockAt(madeAtMs + 2 * HOUR_MS) });
  for (const key of [held.key, 'min-hold'])
    expect(await service.post('acquire-for-me', { key, waitMs: 0 })).toMatchObject({ status: 'locked' });
});

test('a file that cannot be read stops the start by name, and nothing is removed', async () => {
  const { folder } = unpack('ea9786a');
  const keys = join(folder.dataDir, 'objects/herdlock-LockObject');
  const before = readdirSync(keys);
  writeFileSync(join(keys, `${'f'.repeat(64)}.sqlite`), 'not a database'.repeat(100));
  await expect(served(folder)).rejects.toThrow(/69: .*f{64}\.sqlite could not be imported/);
  expect(readdirSync(keys)).toEqual(expect.arrayContaining(before));
});

test.skipIf(!hasStrace).for(['fsync', 'fdatasync', '/^rename'])(
  'a kill at each %s of the import loses nothing',
  async (call) => {
    let kills = 0;
    for (;;) {
      const sample = unpack('ea9786a');
      const under = injecting(call, `signal=KILL:when=${kills + 1}`);
      if (await served({ ...sample.folder, under }).catch(() => undefined)) break;
      kills++;
      await expectWhole(await served(sample.folder), sample);
    }
    expect(kills).toBeGreaterThan(0);
  },
);
