import { USER_AGENT } from '../../../src/protocol/version.ts';

/** How long a closing socket waits for the other end to agree. */
export const CLOSE_TIMEOUT_MS = 250;

export function handshakeHeaders(token: string): Record<string, string> {
  return { authorization: `Bearer ${token}`, 'user-agent': USER_AGENT };
}
