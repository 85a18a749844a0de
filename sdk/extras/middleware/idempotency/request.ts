/** What identifies a request: its Idempotency-Key, and a fingerprint of what it asks for. */

const MAX_KEY_LENGTH = 255;
/** The draft has a structured field's string (RFC 8941), whose parameters mean nothing here. */
const QUOTED = /^"((?:[ !#-[\]-~]|\\["\\])*)"(?:;[ -+\--~]*)?$/;
/** Most clients send no quotes. A comma is what joins two headers into one. */
const BARE = /^[!#-+\--~]+$/;

export interface RequestView {
  header: string | undefined;
  method: string;
  /** The path and the query. */
  target: string;
  contentType: string | undefined;
  /** Leaves the body for the handler to read. It returns nothing if it would have to hold more than `maxBytes`. */
  body(maxBytes: number): Promise<Blob | undefined>;
}

/** Returns nothing for a malformed header. */
export function parseKey(header: string): string | undefined {
  const key = BARE.test(header) ? header : QUOTED.exec(header)?.[1]?.replace(/\\(.)/g, '$1');
  return key && key.length <= MAX_KEY_LENGTH ? key : undefined;
}

/** The caller's part has no colon, so no two callers can arrive at one key. */
export function scopedKey(caller: string, key: string): string {
  return `idempotency:${caller.replace(/[%:]/g, encodeURIComponent)}:${key}`;
}

export async function fingerprintOf(
  { method, target, contentType = '' }: RequestView,
  body: Blob,
): Promise<string> {
  // A client picks a new boundary each time that it sends a form. Latin-1 has a character for every byte.
  const boundary = /^multipart\/.*\bboundary="?([^";]+)/i.exec(contentType)?.[1];
  const content = boundary
    ? JSON.stringify(new TextDecoder('latin1').decode(await body.arrayBuffer()).split(`--${boundary}`))
    : body;
  const all = new Blob([JSON.stringify([method, target, !!boundary]), content]);
  const digest = await crypto.subtle.digest('SHA-256', await all.arrayBuffer());
  return btoa(String.fromCharCode(...new Uint8Array(digest)));
}
