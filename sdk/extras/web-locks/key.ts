import { prefixed } from '../../../src/leasing/prefix.ts';
import { toBase64Url } from '../../../src/protocol/text.ts';

/**
 * The standard allows any string as a name. One that can be a key is that key. Any other gets a hyphen and its
 * hash, which is no other name's key, since no name may start with a hyphen. Processes of different releases must
 * agree on this, so it can never change.
 */
export async function keyFor(name: string, prefix: string): Promise<string> {
  try {
    prefixed(prefix, name);
    return name;
  } catch {
    // JSON spells out lone surrogates, which UTF-8 would turn into one and the same character.
    const bytes = new TextEncoder().encode(JSON.stringify(name));
    return `-${toBase64Url(new Uint8Array(await crypto.subtle.digest('SHA-256', bytes)))}`;
  }
}
