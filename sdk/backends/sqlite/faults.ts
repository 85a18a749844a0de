/** What an error from SQLite means for a caller. Both drivers pass on SQLite's own wording. */
import { LockError, messageOf } from '../../../src/protocol/lock-error.ts';
import type { Failure } from '../../../src/protocol/messages.ts';

/** Another connection is writing, or the user's own transaction or query is open on this one. */
const BUSY = /is locked|locking protocol|within a transaction|statements in progress|connection is busy/;

const LASTING: [RegExp, string][] = [
  [/not a database/, 'is not a SQLite database. Give Herdlock a file of its own.'],
  [/malformed|no such (table|column)|JSON/, 'is corrupt. Stop the processes that use it, then delete it.'],
  [/readonly|EACCES|EPERM|EROFS/, 'is read-only. Give this user write access to it and to its folder.'],
  [/unable to open|ENOTDIR|ELOOP|ENAMETOOLONG/, 'cannot be opened. Its folder must exist and be writable.'],
  [/is not open/, 'is closed. Close the locks before the database.'],
];

/** Thrown for a database that no retry will help. `problem` follows its name. */
export function unusable(problem: string): LockError {
  return new LockError('invalid', problem);
}

export function isBusy(error: unknown): boolean {
  return BUSY.test(messageOf(error));
}

/** `invalid` for what a person must put right, and `unavailable` for what may pass, such as a full disk. */
export function failureOf(name: string, error: unknown): Failure {
  const cause = messageOf(error);
  const problem = error instanceof LockError ? cause : LASTING.find(([sign]) => sign.test(cause))?.[1];
  if (problem) return { status: 'invalid', message: `${name} ${problem}` };
  return { status: 'unavailable', message: `${name} failed: ${cause}` };
}
