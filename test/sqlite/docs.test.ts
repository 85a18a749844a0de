import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { docBlocks } from '../support/doc-blocks.ts';
import { rowsIn, test } from './file-test.ts';

const examples = docBlocks('docs/sqlite.md').filter(({ language }) => language === 'ts');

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
    const [path] = ['locks.db', 'app.db'].map((name) => join(folder, name)).filter(existsSync);
    expect(rowsIn(path, 'keys')).toBe(1);
  },
);
