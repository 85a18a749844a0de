// No encoder is made as the module loads, because Jest's jsdom environment has none.
const utf8 = (text: string) => new TextEncoder().encode(text);

export function fitsBytes(text: string, maxBytes: number): boolean {
  // A UTF-16 unit takes one to three bytes, so most texts need no encoding.
  return text.length * 3 <= maxBytes || (text.length <= maxBytes && utf8(text).length <= maxBytes);
}

/** Orders by UTF-8 bytes, which `<` does not do for characters beyond U+FFFF. */
export function compareBytes(a: string, b: string): number {
  const left = utf8(a);
  const right = utf8(b);
  const at = left.findIndex((byte, index) => byte !== right[index]);
  return at < 0 ? left.length - right.length : (left[at] as number) - (right[at] ?? -1);
}

export function toBase64Url(input: string | Uint8Array): string {
  let binary = '';
  for (const byte of typeof input === 'string' ? utf8(input) : input) binary += String.fromCharCode(byte);
  return btoa(binary).replace(/=/g, '').replace(/\+/g, '-').replace(/\//g, '_');
}

/** Throws if the text is not base64. */
export function fromBase64Url(text: string): string {
  const binary = atob(text.replace(/-/g, '+').replace(/_/g, '/'));
  return new TextDecoder().decode(Uint8Array.from(binary, (char) => char.charCodeAt(0)));
}

/**
 * Spells out whatever a terminal would obey: controls drive it, and the rest reorder or break the line, and so
 * can forge one. The escapes are JSON's, so JSON text keeps its meaning.
 */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cs}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Someone's text inside a message: quoted, cut short, and printable. */
export function quote(text: string): string {
  return printable(JSON.stringify(text.length > 128 ? `${text.slice(0, 128)}…` : text));
}

export function duration(ms: number): string {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${Math.round(ms / 100) / 10} s`;
}
