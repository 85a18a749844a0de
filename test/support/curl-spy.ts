import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from '../cli/herdlock.ts';

/** Gives a `PATH` on which the real curl runs, and a function that reads the arguments that it has had. */
export function curlSpy() {
  const folder = scratchFolder();
  const curl = execFileSync('sh', ['-c', 'command -v curl'], { encoding: 'utf8' }).trim();
  const script = `#!/bin/sh\necho "$@" >> "$0.log"\nexec '${curl}' "$@"\n`;
  writeFileSync(join(folder, 'curl'), script, { mode: 0o755 });
  return {
    PATH: `${folder}:${process.env.PATH}`,
    seenArguments: () => readFileSync(join(folder, 'curl.log'), 'utf8'),
  };
}
