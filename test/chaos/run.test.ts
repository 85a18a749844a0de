import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { hasServers } from '../stores/servers.ts';
import { only, readHistory } from './history.ts';
import { FAULT_KINDS, rounds } from './schedule.ts';

const MAIN = fileURLToPath(new URL('./main.ts', import.meta.url));
// Above the run's own patience, so that a run that is stuck gets to say why.
const patient = { timeout: 180_000 };

function chaos(...flags) {
  const folder = mkdtempSync(join(tmpdir(), 'herdlock-chaos-test-'));
  // Under root, a database's server runs as another user, who must be able to reach its data.
  chmodSync(folder, 0o711);
  const child = spawn(process.execPath, [MAIN, ...flags], { env: { ...process.env, TMPDIR: folder } });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => {
      output += text;
    });
  }
  const ended = once(child, 'close').then(([code]) => ({ code, output }));
  onTestFinished(async () => {
    child.kill('SIGTERM');
    await ended;
    rmSync(folder, { recursive: true, force: true });
  });
  const litter = () => readdirSync(folder).filter((name) => name.startsWith('herdlock-chaos-'));
  return { child, ended, litter, history: () => readHistory(join(folder, litter()[0], 'history')) };
}

const countIn = (output, label) => Number(new RegExp(`^${label} +(\\d+)$`, 'm').exec(output)?.[1]);

test(
  'every guarantee holds through each kind of fault, and the fence stops a paused holder',
  patient,
  async () => {
    const run = chaos('--seconds', '5', '--seed', '1');
    const { code, output } = await run.ended;
    expect(code, output).toBe(0);
    for (const label of [
      'updates',
      'grants',
      'successes of once',
      'stale writes refused',
      ...FAULT_KINDS.map((kind) => `fault ${kind}`),
    ]) {
      expect(countIn(output, label), label).toBeGreaterThan(0);
    }
    expect(run.litter()).toEqual([]);
  },
);

test.skipIf(!hasServers).for(['postgres', 'redis'])(
  'every guarantee holds in %s too',
  patient,
  async (database) => {
    const { code, output } = await chaos('--seconds', '0', '--seed', '1', '--database', database).ended;
    expect(code, output).toBe(0);
    for (const label of ['updates', 'successes of once', 'stale writes refused', 'fault kill-service']) {
      expect(countIn(output, label), label).toBeGreaterThan(0);
    }
  },
);

test('without fencing, a paused holder loses an update, and the run says which', patient, async () => {
  const run = chaos('--seconds', '0', '--seed', '2', '--no-fencing');
  const { code, output } = await run.ended;
  expect(code, output).toBe(1);
  expect(output).toMatch(/The update of \S+ by \S+ was lost\.\n +\{"at":[\d.]+,"type":"stored"/);
  expect(output).toContain('FAILED with seed 2');
  // The locks did their part: only the store's checks fail.
  expect(output).not.toMatch(/Check "(?!updates|balance)/);
  expect(only(run.history(), 'refused')).toEqual([]);
});

test('Ctrl-C during a pause leaves no process and no file behind', patient, async () => {
  const run = chaos('--seconds', '120', '--seed', '1');
  const faults = () => only(run.history(), 'fault').map(({ kind }) => kind);
  await expect.poll(faults, { timeout: 90_000, interval: 100 }).toContain('pause-holder');
  const pids = only(run.history(), 'started').map(({ pid }) => pid);
  // A zombie is dead, and only waits to be collected.
  const survivors = () =>
    spawnSync('ps', ['-A', '-o', 'pid=,pgid=,stat='], { encoding: 'utf8' })
      .stdout.split('\n')
      .map((line) => line.trim().split(/\s+/))
      .filter(
        ([pid, group, state]) => (pids.includes(+pid) || pids.includes(+group)) && !state.startsWith('Z'),
      );
  expect(survivors()).not.toEqual([]);

  run.child.kill('SIGINT');
  expect((await run.ended).code).toBe(130);
  await expect.poll(survivors).toEqual([]);
  expect(run.litter()).toEqual([]);
});

test('the seed fixes the schedule', () => {
  const schedule = (seed) => rounds(seed, 'network').take(3).toArray();
  expect(schedule(7)).toEqual(schedule(7));
  expect(schedule(7)).not.toEqual(schedule(8));
});

test.each([['--seconds=ten'], ['--seed=1.5'], ['--minutes=1']])('%s is refused by name', async (flag) => {
  const { code, output } = await chaos(flag).ended;
  expect(code).toBe(64);
  expect(output.split('\n')[0]).toContain(flag.split('=')[0]);
});
