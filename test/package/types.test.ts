import { join } from 'node:path';
import { expect, inject, test } from 'vitest';
import { ALL, loading, peerOf } from './entry-points.ts';
import { emptyProject, project } from './project.ts';
import { bin, ROOT } from './tools.ts';

const TSC = { 5: bin('tsc'), 7: join(ROOT, 'node_modules/.bin/tsc') };

const SOURCE = `${loading('import', ALL)}
import { createLocks, memory } from 'herdlock';
export const key: Promise<string> = createLocks({ backend: memory() }).withLock('k', (lease) => lease.key);
// @ts-expect-error Types that had decayed to any would allow this.
createLocks({ backend: {} });
`;

test.each([
  [5, '--module commonjs app.ts'],
  [5, '--module node16 app.cts app.mts'],
  [5, '--module esnext --moduleResolution bundler app.ts'],
  [7, '--module nodenext app.cts app.mts'],
])('TypeScript %i checks every entry point with %s', async (version, flags) => {
  const app = await project();
  for (const name of ['app.ts', 'app.cts', 'app.mts']) app.write(name, SOURCE);
  const { stdout, stderr } = await app.start([
    TSC[version],
    '--strict',
    '--noEmit',
    '--skipDefaultLibCheck',
    ...flags.split(' '),
  ]).ended;
  // An entry point for an optional peer may use that peer's types.
  const isMissingPeer = (line) => peerOf(/(?:TS2307|TS2664).*module '(.*?)'/.exec(line)?.[1] ?? '');
  expect((stdout + stderr).split('\n').filter((line) => line && !isMissingPeer(line))).toEqual([]);
});

test.each(['--exclude-entrypoints worker', '--entrypoints worker --profile esm-only'])(
  'attw finds the right types under every moduleResolution, with %s',
  async (flags) => {
    const attw = [join(ROOT, 'node_modules/.bin/attw'), inject('tarball'), ...flags.split(' ')];
    expect((await emptyProject().run(attw)).stdout).toContain('bundler');
  },
);
