import { LockError } from '../../src/protocol/lock-error.ts';

// MediaWiki logs the words after the code, and may show them to its readers. So these name no address, path
// or key; the whole message goes to the gateway's own log.
const REASONS: Record<string, string> = {
  unavailable: 'The Herdlock gateway cannot reach its lock service.',
  unauthorized: "The lock service does not accept the Herdlock gateway's token.",
  forbidden: "The Herdlock gateway's token does not cover this key.",
  invalid: "The lock service refused the Herdlock gateway's request as invalid.",
  lease_lost: 'The lock was lost before the Herdlock gateway could hand it over.',
};

/** Returns the reply to an acquire that failed in a way that poolcounterd has no word for. */
export function errorReply(error: unknown): string {
  const code = error instanceof LockError ? error.code : 'internal';
  return `ERROR ${code.toUpperCase()} ${REASONS[code] ?? 'The Herdlock gateway failed. See its log.'}`;
}
