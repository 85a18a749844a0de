import { LockError } from '../core/lock-error.ts';
import { fromBase64Url } from '../core/text.ts';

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

/** Throws `unauthorized` unless the request carries one of the secrets, which commas separate. */
export function authorize(headers: Headers, secretList = ''): void {
  const secrets = secretList
    .split(',')
    .map((secret) => secret.trim())
    .filter(Boolean);
  if (secrets.length === 0) {
    throw new LockError(
      'unauthorized',
      'The service has no token yet. Set one with "wrangler secret put HERDLOCK_TOKEN", or in .dev.vars for wrangler dev.',
    );
  }
  const token = tokenOf(headers);
  if (!token)
    throw new LockError('unauthorized', 'No token. Send the header "Authorization: Bearer <token>".');
  if (!secrets.map((secret) => isSame(token, secret)).includes(true)) {
    throw new LockError('unauthorized', "The token is wrong. Send the service's HERDLOCK_TOKEN.");
  }
}
