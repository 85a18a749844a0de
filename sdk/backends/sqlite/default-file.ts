import { lstatSync, mkdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { LockError, messageOf } from '../../../src/protocol/lock-error.ts';
import { quote } from '../../../src/protocol/text.ts';
import type { Backend } from '../backend.ts';
import { lazyBackend } from '../lazy-backend.ts';
import { nodeDriver } from './driver.ts';

let hasSaidSo = false;

/** The variables that name a service. It also matches them mistyped, or behind the byte order mark of a .env file. */
const SERVICE_VARIABLE = /^\W*HERDLOCK_(UR[IL]|TOKEN)\W*$/i;
const DEVELOPMENT = /^["'\s]*(development|test)?["'\s]*$/i;

/** Says what suggests that other hosts take the same locks, which a file on this one would not exclude. */
function signOfService(): string | undefined {
  const { HERDLOCK_URL, NODE_ENV = '' } = process.env;
  if (HERDLOCK_URL?.trim() === '') return 'HERDLOCK_URL is empty';
  const name = Object.keys(process.env).find((each) => SERVICE_VARIABLE.test(each));
  if (name) return `${quote(name)} is set, but "HERDLOCK_URL" is not`;
  return DEVELOPMENT.test(NODE_ENV) ? undefined : `NODE_ENV is ${quote(NODE_ENV)}`;
}

/**
 * Returns this user's own file, for a client that was given no backend. Where that file is not to be used, it
 * throws and says why, followed by `advice`.
 */
export function localBackend(
  advice = 'Set HERDLOCK_URL to a lock service or a database, or pass a backend to createLocks().',
): Backend {
  const sign = signOfService();
  if (sign || !nodeDriver()) {
    const why = sign
      ? `${sign}, so the default file is not used`
      : 'the default file needs node:sqlite, from Node 22.13 on, which this runtime lacks';
    throw new LockError('invalid', `There is no backend: ${why}. ${advice}`);
  }
  const path = join(privateFolder(), 'locks.db');
  if (!hasSaidSo) {
    hasSaidSo = true;
    console.error(`herdlock: HERDLOCK_URL is not set, so locks cover only this user on this host (${path}).`);
  }
  return lazyBackend(path, async () => (await import('./sqlite.ts')).sqlite({ path }));
}

/**
 * Not in the home folder, which several hosts may share, nor under TMPDIR, which differs between a shell, an editor and
 * a task runner. On Windows the temporary folder is the user's own.
 */
export function defaultFolder(): string {
  const uid = process.geteuid?.();
  const parent = process.env.HERDLOCK_TMPDIR || (uid === undefined ? tmpdir() : '/tmp');
  return resolve(parent, uid === undefined ? 'herdlock' : `herdlock-${uid}`);
}

function privateFolder(): string {
  const uid = process.geteuid?.();
  const folder = defaultFolder();
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    const found = lstatSync(folder);
    const isPrivate = uid === undefined || (found.uid === uid && (found.mode & 0o077) === 0);
    if (!found.isDirectory() || !isPrivate) throw new Error('it is not a folder that only this user can use');
    return folder;
  } catch (error) {
    throw new LockError(
      'invalid',
      `Cannot keep locks in ${JSON.stringify(folder)}: ${messageOf(error)}. Remove it, set HERDLOCK_TMPDIR, or pass a backend to createLocks().`,
    );
  }
}
