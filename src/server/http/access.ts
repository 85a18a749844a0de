import type { Clock } from '../../leasing/clock.ts';
import { LockError } from '../../protocol/lock-error.ts';
import { secretsIn } from '../../protocol/secrets.ts';
import { PASS_PROTOCOL, PROTOCOL } from '../../protocol/subprotocols.ts';
import { quote } from '../../protocol/text.ts';
import { jumpsQueue, NO_HEAD_START, type Rights, readToken } from '../token.ts';
import { readPass } from './pass.ts';

function offeredProtocols(headers: Headers): string[] {
  return (headers.get('sec-websocket-protocol') ?? '').split(',').map((offer) => offer.trim());
}

function offeredAfter(start: string, headers: Headers): string | undefined {
  return offeredProtocols(headers)
    .find((offer) => offer.startsWith(start))
    ?.slice(start.length);
}

/** The subprotocol to answer with. It is never one that carries a token or a pass. */
export function chosenProtocol(headers: Headers): string | undefined {
  return offeredProtocols(headers).find((offer) => offer === PROTOCOL);
}

function tokenOf(headers: Headers): string | undefined {
  return /^bearer\s+(.+)$/i.exec(headers.get('authorization') ?? '')?.[1]?.trim();
}

/** Takes a time that depends on the token's length alone. */
function isSame(token: string, secret: string): boolean {
  let difference = token.length ^ secret.length;
  for (let at = 0; at < token.length; at++)
    difference |= token.charCodeAt(at) ^ secret.charCodeAt(at % secret.length);
  return difference === 0;
}

/**
 * Throws `unauthorized` unless the request carries one of the secrets, which commas separate, or a token that
 * one of them signed. A handshake may carry a pass instead. Only a secret is checked without a promise.
 */
export function authorize(
  headers: Headers,
  secretList: string | undefined,
  clock: Clock,
  isHandshake = false,
): Rights | Promise<Rights> {
  const secrets = secretsIn(secretList);
  if (secrets.length === 0) {
    throw new LockError(
      'unauthorized',
      'The service has no token yet. Set one with "wrangler secret put HERDLOCK_TOKEN", or in .dev.vars for wrangler dev.',
    );
  }
  const pass = isHandshake && offeredAfter(PASS_PROTOCOL, headers);
  if (pass) return readPass(pass, secrets, clock.wallMs());
  const token = tokenOf(headers);
  if (!token)
    throw new LockError('unauthorized', 'No token. Send the header "Authorization: Bearer <token>".');
  if (secrets.map((secret) => isSame(token, secret)).includes(true))
    return { prefix: '', admin: true, secret: token };
  return readToken(token, secrets, clock.wallMs());
}

export function checkKey({ prefix, onlyKey }: Rights, key: string): void {
  if (onlyKey !== undefined && key !== onlyKey)
    throw new LockError(
      'forbidden',
      `This pass is for ${quote(onlyKey)}, not ${quote(key)}. Get one for each key.`,
    );
  if (key.startsWith(prefix)) return;
  throw new LockError(
    'forbidden',
    `This token allows only keys that start with ${quote(prefix)}, not ${quote(key)}. Use another key or token.`,
  );
}

export function checkNoPass(rights: Rights): Rights {
  if (rights.onlyKey === undefined) return rights;
  throw new LockError(
    'forbidden',
    'A pass opens the socket of its own key only. For all keys, send the header "Authorization: Bearer <token>".',
  );
}

export function checkHeadStart(rights: Rights, request: object): void {
  if (jumpsQueue(rights, request)) throw new LockError('forbidden', NO_HEAD_START.message);
}

/** `deed` completes "may not". */
export function checkAdmin({ admin }: Rights, deed: string): void {
  if (admin) return;
  throw new LockError(
    'forbidden',
    `This token may not ${deed}. Use the secret, or a token from "herdlock token --admin".`,
  );
}

/** The prefix of the keys that were asked for and are allowed too. */
export function narrowPrefix(rights: Rights, asked: string): string {
  if (rights.prefix.startsWith(asked)) return rights.prefix;
  checkKey(rights, asked);
  return asked;
}
