import type { Clock } from '../../leasing/runtime.ts';
import { LockError } from '../../protocol/lock-error.ts';
import { secretsIn } from '../../protocol/secrets.ts';
import { fromBase64Url, quote } from '../../protocol/text.ts';
import { type Rights, readToken } from '../token.ts';

const PROTOCOL = 'herdlock.v1';
const TOKEN_PROTOCOL = 'bearer.';

function offeredProtocols(headers: Headers): string[] {
  return (headers.get('sec-websocket-protocol') ?? '').split(',').map((offer) => offer.trim());
}

/** The subprotocol to answer with. It is never the one that carries the token. */
export function chosenProtocol(headers: Headers): string | undefined {
  return offeredProtocols(headers).find((offer) => offer === PROTOCOL);
}

function tokenOf(headers: Headers): string | undefined {
  const bearer = /^bearer\s+(.+)$/i.exec(headers.get('authorization') ?? '')?.[1];
  const offer = offeredProtocols(headers).find((each) => each.startsWith(TOKEN_PROTOCOL));
  try {
    return (bearer ?? (offer && fromBase64Url(offer.slice(TOKEN_PROTOCOL.length))))?.trim();
  } catch {
    return undefined;
  }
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
 * one of them signed. Only the second takes a promise.
 */
export function authorize(
  headers: Headers,
  secretList: string | undefined,
  clock: Clock,
): Rights | Promise<Rights> {
  const secrets = secretsIn(secretList);
  if (secrets.length === 0) {
    throw new LockError(
      'unauthorized',
      'The service has no token yet. Set one with "wrangler secret put HERDLOCK_TOKEN", or in .dev.vars for wrangler dev.',
    );
  }
  const token = tokenOf(headers);
  if (!token)
    throw new LockError('unauthorized', 'No token. Send the header "Authorization: Bearer <token>".');
  if (secrets.map((secret) => isSame(token, secret)).includes(true))
    return { prefix: '', admin: true, secret: token };
  return readToken(token, secrets, clock.wallMs());
}

export function checkKey({ prefix }: Rights, key: string): void {
  if (key.startsWith(prefix)) return;
  throw new LockError(
    'forbidden',
    `This token allows only keys that start with ${quote(prefix)}, not ${quote(key)}. Use another key or token.`,
  );
}

export function checkAdmin({ admin }: Rights): void {
  if (admin) return;
  throw new LockError(
    'forbidden',
    'This token may not force a release. Use the secret, or a token from "herdlock token --admin".',
  );
}

/** The prefix of the keys that were asked for and are allowed too. */
export function narrowPrefix(rights: Rights, asked: string): string {
  if (rights.prefix.startsWith(asked)) return rights.prefix;
  checkKey(rights, asked);
  return asked;
}
