/*
 * What a test imports to get an old client or an old service:
 *
 *   describe.for(await releases())('$name', (old) => {
 *     test('…', async () => {
 *       const service = await old.serve();
 *       const locks = old.sdk.createLocks({ backend: old.sdk.edge({ url: service.url, token: service.token }) });
 *
 * `head` has the same shape as a release, so one test can run in both directions.
 */
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { test } from 'vitest';
import * as sdk from '../../sdk/index.ts';
import { sqlite } from '../../sdk/sqlite.ts';
import { buildRelease, isInHistory, ROOT } from './build.ts';
import { commandLine } from './command-line.ts';

/** Every release, oldest first. A new one needs only its line here. */
const COMMITS = {
  '0.1.0': '1871ef892450202a9b363971c0a391c765ffba2f',
};

/** The working tree: its SDK from source, and its command line from the last `npm run build`. */
export const head = { name: 'HEAD', folder: ROOT, sdk, sqlite, ...commandLine(ROOT) };

export type Version = typeof head;

async function load(name: string, commit: string): Promise<Version> {
  const folder = await buildRelease(commit);
  // Node loads it through the release's own exports, so that Vitest neither resolves nor transforms it.
  const require = createRequire(join(folder, 'package.json'));
  const { sqlite } = require('herdlock/sqlite');
  return { name, folder, sdk: require('herdlock'), sqlite, ...commandLine(folder) };
}

/**
 * The releases, each built on first use. Await it at the top of a test file.
 * One that git's history lacks is left out, with a skipped test in its place. Under CI that is an error.
 */
export async function releases() {
  const found: Version[] = [];
  for (const [name, commit] of Object.entries(COMMITS)) {
    if (isInHistory(commit)) {
      found.push(await load(name, commit));
      continue;
    }
    const problem = `Release ${name} cannot be tested: git has no commit ${commit.slice(0, 7)} here. Use a full clone, or run "git fetch --unshallow".`;
    if (process.env.CI) throw new Error(problem);
    process.stderr.write(`Skipped. ${problem}\n`);
    test.skip(problem);
  }
  return found;
}

/** Each release with HEAD, once in each order. */
export function bothWays(olds: Version[]) {
  return olds.flatMap((old) => [
    { first: old, second: head },
    { first: head, second: old },
  ]);
}
