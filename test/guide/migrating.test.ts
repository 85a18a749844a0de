import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import { test } from '../sdk/service-test.ts';
import { docBlocks } from '../support/doc-blocks.ts';

const examples = docBlocks('docs/integrations.md').filter(({ heading }) => heading === 'Web Locks');

test.for(examples)(
  'the example under $heading prints what its comments say',
  async ({ code }, { service }) => {
    const env = {
      ...process.env,
      HERDLOCK_URL: service.url,
      HERDLOCK_TOKEN: service.token,
      FORCE_COLOR: '0',
    };
    const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', code], {
      env,
    });
    const promised = [...code.matchAll(/console\.log.* \/\/ (.*)/g)].map(([, line]) => line);
    expect(stdout.trim().split('\n')).toEqual(promised);
  },
);
