import { lstatSync, mkdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { LockError, messageOf } from '../../../src/protocol/lock-error.ts';
import type { Backend } from '../backend.ts';
import { sqliteBackend } from './backend.ts';
import { fileSource, nodeDriver } from './source.ts';

let hasSaidSo = false;

const isProduction = () => process.env.NODE_ENV === 'production';

/** Returns the backend of a client that was given none. If there is no default file, it throws and says why. */
export function localBackend(): Backend {
  const backend = defaultFile();
  if (backend) return backend;
  const why = isProduction()
    ? 'is never used when NODE_ENV is production'
    : 'needs node:sqlite, from Node 22.13 on, which this runtime lacks';
  throw new LockError(
    'invalid',
    `There is no backend: the default file ${why}. Set HERDLOCK_URL and HERDLOCK_TOKEN, or pass a backend to createLocks().`,
  );
}

/** Returns this user's own file. Production never gets it. */
export function defaultFile(): Backend | undefined {
  const driver = isProduction() ? undefined : nodeDriver();
  if (!driver) return undefined;
  const path = join(privateFolder(), 'locks.db');
  if (!hasSaidSo) {
    hasSaidSo = true;
    console.error(`herdlock: HERDLOCK_URL is not set, so locks cover only this user on this host (${path}).`);
  }
  return sqliteBackend(fileSource(path, driver), 'host');
}

/** Not in the home folder, which several hosts may share. On Windows the temporary folder is the user's own. */
function privateFolder(): string {
  const uid = process.geteuid?.();
  const folder = join(tmpdir(), uid === undefined ? 'herdlock' : `herdlock-${uid}`);
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    const found = lstatSync(folder);
    const isPrivate = uid === undefined || (found.uid === uid && (found.mode & 0o077) === 0);
    if (!found.isDirectory() || !isPrivate) throw new Error('it is not a folder that only this user can use');
    return folder;
  } catch (error) {
    throw new LockError(
      'invalid',
      `Cannot keep locks in ${JSON.stringify(folder)}: ${messageOf(error)}. Remove it, or pass a backend to createLocks().`,
    );
  }
}
