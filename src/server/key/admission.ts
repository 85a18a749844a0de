/**
 * Whether a socket may still be used. The router checks a token once, at the handshake, but the socket outlives
 * deploys, and so may outlive the secret that admitted it. The router therefore names that secret to the object,
 * which looks for it among its own at each request.
 *
 * The two can disagree for an innocent reason: during a deploy one is newer than the other, and a Worker may hand
 * the router a secret from elsewhere. So the object refuses only a secret that it once had. A socket that it cannot
 * judge is served for a while and then closed, which sends its client through the router again.
 *
 * If an object cannot tell which of its secrets admitted a socket, it serves the socket for ten minutes. Then it
 * closes it at its next request, with code 1012, and the client shows its token again. An object checks nothing if
 * its Worker has no `HERDLOCK_TOKEN`, and hands `herdlock.fetch` a secret from elsewhere.
 */
import { sha256 } from 'hono/utils/crypto';
import type { Failure } from '../../protocol/messages.ts';

/** Part of a socket's attachment, and so a stored format. */
export interface Admission {
  /** Names the secret that admitted the socket. */
  secretId?: string;
  /** Set if the object did not have that secret then, or was not told which it was. */
  recheckAtMs?: number;
}

/** Twice the time for which Cloudflare lets a busy object run on after a deploy. */
export const RECHECK_AFTER_MS = 600_000;

export const SECRET_REMOVED: Failure = {
  status: 'unauthorized',
  message: 'The secret that admitted this socket was removed from HERDLOCK_TOKEN. Connect with a new token.',
};

/** A name for a secret that may be stored, since it cannot be used in the secret's place. */
export async function idOfSecret(secret: string): Promise<string> {
  return ((await sha256(secret)) as string).slice(0, 32);
}

/** `secretIds` are the object's own. With none, the secrets are kept elsewhere, and it has nothing to judge by. */
export function admit(secretId: string | undefined, secretIds: string[], nowMs: number): Admission {
  if (secretIds.length === 0) return {};
  if (secretId !== undefined && secretIds.includes(secretId)) return { secretId };
  return { secretId, recheckAtMs: nowMs + RECHECK_AFTER_MS };
}

export function standingOf(
  { secretId, recheckAtMs }: Admission,
  secretIds: string[],
  nowMs: number,
): 'admitted' | 'removed' | 'recheck' {
  if (secretId !== undefined && secretIds.includes(secretId)) return 'admitted';
  if (recheckAtMs !== undefined) return nowMs < recheckAtMs ? 'admitted' : 'recheck';
  return secretId === undefined ? 'admitted' : 'removed';
}
