import { join } from 'node:path';
import { expect } from 'vitest';
import { docBlocks } from '../support/doc-blocks.ts';
import { rowsIn, test } from './file-test.ts';

const examples = docBlocks('docs/backends.md').filter(({ heading }) => heading === 'SQLite');

test.for(examples)(
  'the example under $heading takes a lock and exits',
  async ({ code }, { folder, launch }) => {
    // The script has `createLocks` already, and its standard output is the test's channel.
    const script = code.replace(
      "import { createLocks } from 'herdlock';",
      'process.chdir(input); console.log = () => {};',
    );
    const child = launch(script, folder);
    expect([await child.exited, child.stderr()]).toEqual([0, '']);
    expect(rowsIn(join(folder, 'locks.db'), 'keys')).toBe(1);
  },
);
