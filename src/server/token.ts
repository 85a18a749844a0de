/** Scoped tokens: JWTs that the service's secret signs. The command line makes them, the router reads them. */
import { sign, verify } from 'hono/jwt';
import { LockError } from '../protocol/lock-error.ts';
import type { Failure } from '../protocol/messages.ts';
import { isRecord } from '../protocol/schema.ts';

/** The part of a caller's rights that goes with its socket. */
export interface SocketRights {
  /** When the rights end, on the wall clock. The secret's never do. */
  untilMs?: number;
  /** Set if it may not give `headStartMs`. */
  noHeadStart?: true;
}

/** What a caller may do. */
export interface Rights extends SocketRights {
  /** Only keys that start with this. */
  prefix: string;
  /** Only this key. A pass has it. */
  onlyKey?: string;
  /** May force a release, set a cap and forget an outcome. */
  admin: boolean;
  /** Who holds the token, for the log. */
  subject?: string;
  /** The one of the service's secrets that the caller showed, or that signed its token. Never log it. */
  secret: string;
}

/** What a token's claim `aud` must name, if it has one. */
const AUDIENCE = 'herdlock';

export const TOKEN_EXPIRED: Failure = {
  status: 'unauthorized',
  message: 'The token has expired. Get a new one from "herdlock token".',
};

export const NO_HEAD_START: Failure = {
  status: 'forbidden',
  message: 'This token may not give headStartMs. Leave it out, or use another token.',
};

/** Whether the request asks for a head start that the rights forbid. */
export function jumpsQueue({ noHeadStart }: SocketRights, request: object): boolean {
  return !!noHeadStart && 'headStartMs' in request && !!request.headStartMs;
}

/** Hono reads a text key with PUBLIC or PRIVATE in it as PEM, so it is never given the secret as text. */
function keyOf(secret: string): Promise<Parameters<typeof sign>[1]> {
  const algorithm = { name: 'HMAC', hash: 'SHA-256' };
  return crypto.subtle.importKey('raw', new TextEncoder().encode(secret), algorithm, false, [
    'sign',
    'verify',
  ]);
}

export async function signClaims(claims: Record<string, unknown>, secret: string): Promise<string> {
  return sign(claims, await keyOf(secret), 'HS256');
}

export function signToken(
  { prefix, admin, untilMs, subject, noHeadStart }: Omit<Rights, 'secret' | 'onlyKey'> & { untilMs: number },
  secret: string,
): Promise<string> {
  return signClaims({ exp: untilMs / 1000, prefix, admin, sub: subject, noHeadStart }, secret);
}

/** Returns nothing unless one of the secrets signed the JWT. */
export async function signedPayload(
  token: string,
  secrets: string[],
): Promise<{ payload: unknown; secret: string } | undefined> {
  for (const secret of secrets) {
    try {
      // The times are checked afterwards, by the caller's clock.
      const payload = await verify(token, await keyOf(secret), {
        alg: 'HS256',
        exp: false,
        nbf: false,
        iat: false,
      });
      return { payload, secret };
    } catch {
      // The next secret may fit. Hono's error quotes the token, so it goes no further.
    }
  }
  return undefined;
}

/** Throws `unauthorized` unless one of the secrets signed the token and it is in force. */
export async function readToken(token: string, secrets: string[], nowMs: number): Promise<Rights> {
  const signed = await signedPayload(token, secrets);
  if (!signed) {
    // Some readers of .env files, such as Docker's, keep the quotes.
    const cause = /^(["']).*\1$/.test(token) ? ': it has quotes around it' : '';
    throw new LockError(
      'unauthorized',
      `The token is wrong${cause}. Send the service's HERDLOCK_TOKEN, or one that "herdlock token" signed with it.`,
    );
  }
  const { payload, secret } = signed;
  const {
    prefix,
    admin,
    exp,
    sub,
    noHeadStart,
    nbf = 0,
    aud = AUDIENCE,
  } = isRecord(payload) ? payload : ({} as Record<string, unknown>);
  if (![aud].flat().includes(AUDIENCE)) {
    throw new LockError(
      'unauthorized',
      `The token is meant for another service: its claim "aud" must name "${AUDIENCE}", or be left out.`,
    );
  }
  if (typeof prefix !== 'string' || typeof exp !== 'number' || !Number.isFinite(exp * 1000)) {
    throw new LockError(
      'unauthorized',
      'The token needs the claims "prefix", a string, and "exp", in seconds. Make it with "herdlock token".',
    );
  }
  if (typeof nbf !== 'number' || nowMs < nbf * 1000)
    throw new LockError('unauthorized', 'The token is not valid yet. See its claim "nbf".');
  if (nowMs >= exp * 1000) throw new LockError('unauthorized', TOKEN_EXPIRED.message);
  return {
    prefix,
    admin: admin === true,
    untilMs: Math.floor(exp * 1000),
    secret,
    subject: typeof sub === 'string' ? sub : undefined,
    // A claim that takes a right away counts however it is spelled.
    noHeadStart: noHeadStart ? true : undefined,
  };
}
