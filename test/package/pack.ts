import { execFileSync } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ROOT } from './tools.ts';

/** Packs the package once, into a folder from which nothing in the repository can be imported. */
export default function pack({ provide }) {
  const scratch = mkdtempSync(join(tmpdir(), 'herdlock-package-'));
  const printed = execFileSync('npm', ['pack', '--silent', '--ignore-scripts', ROOT], { cwd: scratch });
  provide('scratch', scratch);
  provide('tarball', join(scratch, String(printed).trim().split('\n').at(-1)));
  return () => rm(scratch, { recursive: true, force: true });
}
