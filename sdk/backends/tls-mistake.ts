import { messageOf } from '../../src/protocol/lock-error.ts';

/** These are the codes of Node, Bun and OpenSSL. A connection that was only cut has none of them. */
const CERTIFICATE_CODE = /CERT|^UNABLE_TO_VERIFY_|^INVALID_(CA|PURPOSE)$|^HOSTNAME_MISMATCH$/;
const HANDSHAKE_CODE = /^ERR_SSL_.*(VERSION|PACKET_LENGTH|HANDSHAKE_FAILURE|PROTOCOL|UNKNOWN_CA)|^EPROTO$/;

/**
 * Says what is wrong, if the error or one of its causes shows that TLS is set up wrongly. That is no outage on any
 * backend: the server answers other clients, so a fallback would hand out keys that they hold.
 */
export function tlsMistakeIn(error: unknown): string | undefined {
  if (!error) return undefined;
  const { code = '', cause } = error as { code?: string; cause?: unknown };
  const message = messageOf(error);
  // Deno's `fetch` has no codes, only these words.
  if (CERTIFICATE_CODE.test(code) || message.includes('invalid peer certificate')) {
    return `A TLS certificate was refused: ${message}. Check the host name, and which authorities are trusted.`;
  }
  if (HANDSHAKE_CODE.test(code) || message.includes('(Connect): received corrupt message'))
    return `The TLS handshake failed with ${code || message}. Check that this port speaks TLS.`;
  return tlsMistakeIn(cause);
}
