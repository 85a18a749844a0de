// The check for needless fallbacks is only worth something if a client that has the fault fails it.
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { isInHistory, ROOT } from '../releases/build.ts';
import { runSeed } from './run-seed.ts';

const FIRST_RELEASE = '1871ef8';

async function firstSdk() {
  mkdirSync(join(ROOT, '.tools'), { recursive: true });
  const folder = mkdtempSync(join(ROOT, '.tools/first-release-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const archive = execFileSync('git', ['archive', FIRST_RELEASE, 'sdk', 'src', 'tsconfig.json'], {
    cwd: ROOT,
    maxBuffer: Infinity,
  });
  execFileSync('tar', ['-x', '-C', folder], { input: archive });
  const files = [
    '../src/core/lock-error',
    'client',
    'backends/edge/edge',
    'backends/failover',
    'backends/memory',
    'backends/quorum',
  ];
  const sdk = Object.assign(
    {},
    ...(await Promise.all(files.map((file) => import(join(folder, `sdk/${file}.ts`))))),
  );
  // The callers in the simulation tell Herdlock's errors from crashes by `instanceof`.
  sdk.LockError.prototype[Symbol.for('herdlock.LockError')] = true;
  const createLocksOn = (platform, options) =>
    sdk.createLocksOn({ ...platform, stayFor: platform.keepAlive }, options);
  return { ...sdk, createLocksOn };
}

test.skipIf(!isInHistory(FIRST_RELEASE) && !process.env.CI)(
  'the client of 0.1.0, which gave up after two tries, takes blips for outages',
  async () => {
    const sdk = await firstSdk();
    const failures = [];
    for (let seed = 1; seed <= 200 && failures.length < 3; seed++) {
      const { failure, tally } = await runSeed(seed, false, sdk);
      if (tally.has('layout: no outage') && failure?.message.startsWith('only an outage is an outage'))
        failures.push(seed);
    }
    expect(failures).toHaveLength(3);
  },
);
