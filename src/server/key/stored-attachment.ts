/**
 * Format 3 of a socket's attachment. It is stored only while a waiter is for `once` or for a rate, to which an older
 * release would grant a plain lease.
 */
import type { Waiter } from '../../core/key-state.ts';

export const FORMAT_WITH_NEW_MODES = 3;

const encoder = new TextEncoder();
const decoder = new TextDecoder('utf-8', { fatal: false, ignoreBOM: true });

export function hasNewMode({ mode }: Waiter): boolean {
  return mode === 'once' || mode === 'rate';
}

/** A string may be stored at two bytes a character, and a full socket would then pass the platform's 16 KiB. */
export function packWaiter(waiter: Waiter): unknown {
  return withTexts(waiter, (text: string) => encoder.encode(text));
}

export function unpackWaiter(stored: unknown): Waiter {
  return withTexts(stored as Waiter, (bytes: Uint8Array) => decoder.decode(bytes)) as Waiter;
}

function withTexts(waiter: Waiter, convert: (text: never) => unknown): unknown {
  const { owner, once } = waiter;
  const converted = (text: string | null) => (text === null ? null : convert(text as never));
  return {
    ...waiter,
    owner: converted(owner),
    ...(once && { once: { ...once, fingerprint: converted(once.fingerprint) } }),
  };
}
