import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { afterAll, expect, test } from 'vitest';
import { formatDuration } from '../../cli/poolcounter/stats.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { serve } from '../support/serve.ts';
import { dial, startGateway } from './wire.ts';

const service = await serve();
afterAll(service.stop);

async function clients(count) {
  const gateway = await startGateway(service);
  return Promise.all(Array.from({ length: count }, () => dial(gateway)));
}

test("the manual's first example gets the replies that it shows", async () => {
  const { code } = docBlocks('docs/cli.md').find(({ heading }) => heading === 'poolcounter');
  const [client] = await clients(1);
  client.socket.end(/printf '(.*)'/.exec(code)[1].replaceAll('\\n', '\n'));
  await once(client.socket, 'close');
  expect(client.unread()).toBe(code.match(/(?<=^# ).*\n/gm).join(''));
});

test('a command may arrive a byte at a time', async () => {
  const [client, other] = await clients(2);
  for (const byte of 'ACQ4ME caf\xc3\xa9 1 1\r\n') {
    await client.write(byte);
    await other.ask('STATS UPTIME');
  }
  expect(await client.read()).toBe('LOCKED');
  expect(await other.ask('ACQ4ME caf\xc3\xa9 1 1')).toBe('QUEUE_FULL');
});

test('commands sent together are answered in order, even if the client then stops sending', async () => {
  const [client, other] = await clients(2);
  const round = 'ACQ4ME a 1 1\nACQ4ME b 1 1\nRELEASE\nACQ4ME a 1 1\nnonsense\nRELEASE\nRELEASE\n';
  const replies = 'LOCKED\nLOCKED\nRELEASED\nQUEUE_FULL\nERROR BAD_COMMAND\nRELEASED\nNOT_LOCKED\n';
  await client.write(round.repeat(5));
  await expect.poll(client.unread).toBe(replies.repeat(5));
  other.socket.end('STATS total_releases\nSTATS full_queues\n');
  await once(other.socket, 'close');
  expect(other.unread()).toBe('total_releases: 10\nfull_queues: 5\n');
});

test("a disconnect takes effect before a later command, even while the client's acquire is under way", async () => {
  const gateway = await startGateway(service);
  const other = await dial(gateway);
  for (let round = 0; round < 20; round++) {
    const client = await dial(gateway);
    await client.ask('STATS UPTIME');
    await client.write('ACQ4ME hasty 1 1\n');
    await client.hangUp();
    await other.ask('STATS UPTIME');
    await other.ask('STATS UPTIME');
    expect([await other.ask('ACQ4ME hasty 1 1'), await other.ask('RELEASE')]).toEqual(['LOCKED', 'RELEASED']);
  }
});

test('a waiter that hangs up leaves its place before a later command, however long the queue', async () => {
  const [holder, ...waiters] = await clients(41);
  await holder.ask('ACQ4ME crowded 1 21');
  for (const waiter of waiters.slice(0, 20)) await waiter.queue('ACQ4ME crowded 1 21 600');
  for (const [index, newcomer] of waiters.slice(20).entries()) {
    await waiters[index].hangUp();
    await holder.ask('STATS UPTIME');
    expect(await newcomer.ask('ACQ4ME crowded 1 21 0')).toBe('TIMEOUT');
    await newcomer.queue('ACQ4ME crowded 1 21 600');
  }
});

test('a waiter that sends another command keeps its timeout', async () => {
  const [holder, waiter] = await clients(2);
  await holder.ask('ACQ4ME patient 1 9');
  await waiter.write('ACQ4ME patient 1 9 2\nACQ4ME other 1 9\n');
  expect([await waiter.read(), await waiter.read()]).toEqual(['ERROR WAIT_FOR_RESPONSE', 'TIMEOUT']);
});

test('RELEASE from a waiter ends its wait, and tells nobody that the work is done', async () => {
  const [holder, quitter, waiter] = await clients(3);
  await holder.ask('ACQ4ME quit 1 9');
  await quitter.queue('ACQ4ME quit 1 9 600');
  await waiter.queue('ACQ4ANY quit 1 9 600');
  expect(await quitter.ask('RELEASE')).toBe('RELEASED');
  await holder.hangUp();
  expect(await waiter.read()).toBe('LOCKED');
  expect(await quitter.ask('RELEASE')).toBe('NOT_LOCKED');
});

test('keys that differ in any byte are different keys', async () => {
  const keys = ['\xff', '\xfe', '\xef\xbf\xbd', '\xc3\xbf', '%FF', 'x', '\xef\xbb\xbfx', '\xed\xa0\x80'];
  keys.push('\xff'.repeat(1000), `${'\xff'.repeat(999)}\xfe`);
  const [second, ...firsts] = await clients(keys.length + 1);
  for (const [index, key] of keys.entries()) {
    expect(await firsts[index].ask(`ACQ4ME ${key} 1 1`)).toBe('LOCKED');
    expect(await second.ask(`ACQ4ME ${key} 1 1`)).toBe('QUEUE_FULL');
  }
});

test("numbers beyond the service's ranges are cut down to them", async () => {
  const [client] = await clients(1);
  expect(await client.ask(`ACQ4ME vast ${'9'.repeat(320)} ${'9'.repeat(320)} ${'9'.repeat(320)}`)).toBe(
    'LOCKED',
  );
});

test('an overlong line is one bad command, whatever is in it', async () => {
  const [client] = await clients(1);
  await client.ask('ACQ4ME long 1 1');
  expect(await client.ask(`RELEASE${'x'.repeat(20_000_000)}RELEASE`)).toBe('ERROR BAD_COMMAND');
  expect(await client.ask('RELEASE')).toBe('RELEASED');
});

test('binary junk gets errors, and disturbs no lock', async () => {
  const [junk, holder] = await clients(2);
  await holder.ask('ACQ4ME junk 1 1');
  const noise = createHash('shake256', { outputLength: 200_000 }).update('seed').digest('latin1');
  await junk.write(`${noise}\nACQ4ME junk 1 1\n`);
  await expect
    .poll(junk.unread)
    .toBe(`${'ERROR BAD_COMMAND\n'.repeat(noise.split('\n').length)}QUEUE_FULL\n`);
  expect(await holder.ask('RELEASE')).toBe('RELEASED');
});

test('a client that never reads is not read from, and holds up nobody', async () => {
  const [flood, other] = await clients(2);
  // Each RELEASE here is counted, and each round's replies are some 500 bytes: 100 MB in all.
  const rounds = 200_000;
  flood.socket.pause().write('STATS FULL\nRELEASE\n'.repeat(rounds));
  let served = 0;
  await expect
    .poll(async () => {
      const before = served;
      served = (await other.stats()).release_mismatch;
      return served > 0 && served === before;
    })
    .toBe(true);
  expect(served).toBeLessThan(rounds / 2);
  expect(await other.ask('ACQ4ME deaf 1 1')).toBe('LOCKED');
  flood.socket.resume();
  await expect.poll(async () => (await other.stats()).release_mismatch).toBeGreaterThan(served);
});

test('a client that never read loses its locks when it goes', async () => {
  const [deaf, other] = await clients(2);
  await deaf.ask('ACQ4ME gone 1 9');
  deaf.socket.pause().write('STATS FULL\n'.repeat(200_000));
  await other.queue('ACQ4ANY gone 1 9 600');
  await deaf.hangUp();
  expect(await other.read()).toBe('LOCKED');
});

test('a thousand connections are served at once', async () => {
  const [monitor, ...herd] = await clients(1001);
  const pages = 10;
  await Promise.all(herd.map((client, index) => client.write(`ACQ4ANY page:${index % pages} 1 100 600\n`)));
  await expect
    .poll(monitor.stats, { timeout: 50_000 })
    .toMatchObject({ processing_workers: pages, waiting_workers: herd.length - pages });
  await expect.poll(() => herd.filter((client) => client.unread()).length).toBe(pages);
  const replies = await Promise.all(
    herd.map((client) => client.read().then((reply) => (reply === 'LOCKED' ? client.ask('RELEASE') : reply))),
  );
  expect(replies.sort()).toEqual([
    ...Array(herd.length - pages).fill('DONE'),
    ...Array(pages).fill('RELEASED'),
  ]);
  expect(await monitor.stats()).toMatchObject({ total_acquired: pages, hashtable_entries: 0 });
});

test.each([
  [0, '0.000000s'],
  [107_418.259, '1m 47.418259s'],
  [3_600_000, '1h 0m 0.000000s'],
  [96_411_445.312, '1 days 2h 46m 51.445312s'],
])('%d ms is reported as %s', (ms, text) => {
  expect(formatDuration(ms)).toBe(text);
});
