import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { describe, expect, onTestFinished } from 'vitest';
import { hasEnded, thisThread } from '../../sdk/backends/sqlite/threads.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { eventually, inBackground, untilCrowd } from '../support/lock-checks.ts';
import { OPEN, rowsIn, test } from './file-test.ts';

const HOUR_MS = 3_600_000;
const SDK = new URL('../../sdk/', import.meta.url).href;
const FLAGS = ['--conditions=herdlock-source', '--disable-warning=ExperimentalWarning'];

test('eight processes on one new file, three of them killed, never overlap or fail', async ({
  path,
  folder,
  launch,
}) => {
  const log = join(folder, 'log');
  const script = `${OPEN}
    const { appendFileSync } = await import('node:fs');
    say('ready');
    await told();
    for (let cycle = 0; input.isDoomed || cycle < 60; cycle++) {
      await locks.withLock('k', async ({ fence }) => {
        appendFileSync(input.log, JSON.stringify(['in', process.pid, fence]) + '\\n');
        if (cycle === input.diesAt) process.kill(process.pid, 'SIGKILL');
        await new Promise((resolve) => setTimeout(resolve, 1));
        appendFileSync(input.log, JSON.stringify(['out', process.pid, fence]) + '\\n');
      }, { ttlMs: ${HOUR_MS}, graceMs: 0, waitMs: Infinity });
      if (cycle === 15) say('going');
    }`;
  const doomed = [10, -1, -1].map((diesAt) => launch(script, { path, log, isDoomed: true, diesAt }));
  const survivors = Array.from({ length: 5 }, () => launch(script, { path, log }));
  const all = [...doomed, ...survivors];
  await Promise.all(all.map((child) => child.heard('ready')));
  for (const child of all) child.tell();
  await Promise.all(doomed.slice(1).map((child) => child.heard('going').then(() => child.kill())));
  const ends = await Promise.all(all.map(async (child) => [await child.exited, child.stderr()]));
  expect(ends).toEqual([...Array(3).fill(['SIGKILL', '']), ...Array(5).fill([0, ''])]);

  const events = readFileSync(log, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(events.length).toBeGreaterThan(5 * 60 * 2);
  for (const [at, [what, pid, fence]] of events.entries()) {
    const [whatBefore, pidBefore, fenceBefore] = events[at - 1] ?? ['out', 0, 0];
    if (what === 'out') expect(events[at - 1]).toEqual(['in', pid, fence]);
    else expect(fence).toBeGreaterThan(fenceBefore);
    // An entry that has no exit must be the last that its process ever did.
    if (what === 'in' && whatBefore === 'in')
      expect(events.findLastIndex((each) => each[1] === pidBefore)).toBe(at - 1);
  }
});

test('processes that create, open and close the same files at once see no error', async ({
  path,
  launch,
}) => {
  const script = `
    const { sqlite } = await importSdk('sqlite.ts');
    say('ready');
    await told();
    for (let cycle = 0; cycle < 100; cycle++) {
      const locks = createLocks({ backend: sqlite({ path: input.path + Math.floor(cycle / 5) }) });
      await locks.withLock('k', () => {}, { waitMs: Infinity });
      await locks.close();
    }`;
  const children = Array.from({ length: 4 }, () => launch(script, { path }));
  await Promise.all(children.map((child) => child.heard('ready')));
  for (const child of children) child.tell();
  for (const child of children) expect([await child.exited, child.stderr()]).toEqual([0, '']);
});

test('waiters that were killed do not hold up the queue, and leave nothing behind', async ({
  path,
  launch,
  connect,
}) => {
  const locks = connect({ backend: sqlite({ path }) });
  const held = await locks.acquire('k', { ttlMs: HOUR_MS });
  const script = `${OPEN}
    await Promise.all(Array.from({ length: 50 }, () => locks.acquire('k', { ttlMs: ${HOUR_MS}, waitMs: Infinity })));`;
  const children = [launch(script, { path }), launch(script, { path })];
  await untilCrowd(locks, 'k', { waiting: 100 });
  await Promise.all(children.map((child) => child.kill()));
  await held.release();
  expect(await locks.tryAcquire('k')).not.toBeNull();
  await eventually(async () => {
    await locks.inspect('k');
    expect([rowsIn(path, 'sessions'), readdirSync(`${path}-wake`).length]).toEqual([1, 1]);
  });
});

test('a process that only holds exits by itself, and one that waits does not', async ({
  path,
  launch,
  connect,
}) => {
  expect(await launch(`${OPEN} await locks.acquire('k', { ttlMs: ${HOUR_MS} });`, { path }).exited).toBe(0);
  const locks = connect({ backend: sqlite({ path }) });
  const waiter = launch(`${OPEN} locks.acquire('k', { waitMs: Infinity }).then(() => say('granted'));`, {
    path,
  });
  await untilCrowd(locks, 'k', { holding: 1, waiting: 1 });
  await locks.forceRelease('k');
  await waiter.heard('granted');
  expect(await waiter.exited).toBe(0);
});

test('the wake-up file alone wakes a process, with every timer stopped', async ({
  path,
  launch,
  connect,
}) => {
  const locks = connect({ backend: sqlite({ path }) });
  const held = await locks.acquire('k', { ttlMs: HOUR_MS });
  const waiter = launch(
    `globalThis.setTimeout = () => ({}); ${OPEN} await locks.acquire('k', { ttlMs: ${HOUR_MS} }); say('granted');`,
    { path },
  );
  await eventually(() => expect(readdirSync(`${path}-wake`)).toHaveLength(2));
  await held.release();
  await waiter.heard('granted');
  expect(await locks.tryAcquire('k')).toBeNull();
});

test('a loop of calls that never wait lets timers run', async ({ path, connect }) => {
  const locks = connect({ backend: sqlite({ path }) });
  const timer = AbortSignal.timeout(1);
  for (let cycle = 0; cycle < 10_000 && !timer.aborted; cycle++) await locks.withLock('k', () => {});
  expect(timer.aborted).toBe(true);
});

describe.runIf(process.platform === 'linux')('on Linux', () => {
  const holderScript = (path: string) => `(async () => {
    const { createLocks } = await import('${SDK}index.ts');
    const { sqlite } = await import('${SDK}sqlite.ts');
    const locks = createLocks({ backend: sqlite({ path: ${JSON.stringify(path)} }) });
    await locks.acquire('k', { ttlMs: ${HOUR_MS}, graceMs: 0 });
    console.log(process.pid);
    setTimeout(() => {}, 60_000);
  })()`;

  function holderUnder(command: string[], path: string) {
    const child = spawn(command[0], [
      ...command.slice(1),
      process.execPath,
      ...FLAGS,
      '-e',
      holderScript(path),
    ]);
    onTestFinished(() => void child.kill('SIGKILL'));
    return once(child.stdout, 'data').then(Number);
  }

  test('a worker thread that ended counts as dead, though its process lives', async ({ path, connect }) => {
    const worker = new Worker(holderScript(path), { eval: true, execArgv: FLAGS, stdout: true });
    await once(worker.stdout, 'data');
    const locks = connect({ backend: sqlite({ path }) });
    expect(await locks.tryAcquire('k')).toBeNull();
    const waiting = inBackground(locks.acquire('k'));
    await worker.terminate();
    expect(await waiting).toMatchObject({ key: 'k' });
  });

  test('a stopped process counts as alive, and a zombie as dead', async ({ path, connect }) => {
    // `sleep` becomes the parent, and never collects its child.
    const pid = await holderUnder(['sh', '-c', '"$@" & exec sleep 60', 'sh'], path);
    const locks = connect({ backend: sqlite({ path }) });
    process.kill(pid, 'SIGSTOP');
    const whileStopped = await locks
      .tryAcquire('k', { waitMs: 300 })
      .finally(() => process.kill(pid, 'SIGKILL'));
    expect(whileStopped).toBeNull();
    await locks.acquire('k');
    expect(readFileSync(`/proc/${pid}/stat`, 'utf8')).toContain(') Z ');
  });

  test('a later process with the same pid does not keep a dead one alive', () => {
    const self = thisThread();
    expect(hasEnded(self, self)).toBe(false);
    expect(hasEnded({ ...self, started: '1' }, self)).toBe(true);
    expect(hasEnded({ ...self, boot: 'an earlier boot' }, self)).toBe(true);
  });

  const container = ['unshare', '--pid', '--time', '--monotonic=86400', '--kill-child'];
  const canContain = spawnSync(container[0], [...container.slice(1), '--mount-proc', 'true']).status === 0;

  test.runIf(canContain).for([['--mount-proc'], []])(
    'a holder with other pids and a shifted clock is not taken for dead, and keeps our time (%s)',
    async (flags, { path, connect }) => {
      const locks = connect({ backend: sqlite({ path }) });
      const ours = await locks.acquire('ours', { ttlMs: HOUR_MS });
      expect(await holderUnder([...container, ...flags], path)).toBe(1);
      expect(await locks.tryAcquire('k', { waitMs: 300 })).toBeNull();
      expect(await ours.release()).toBe(true);
    },
  );
});
