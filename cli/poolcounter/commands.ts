import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import { MAX_DURATION_MS, MAX_HOLDERS, MAX_WAITERS } from '../../src/protocol/limits.ts';

export interface Acquire {
  type: 'acquire';
  mode: 'me' | 'any';
  key: string;
  limit: number;
  maxQueue: number;
  waitMs: number;
}

export type ClientCommand =
  | Acquire
  | { type: 'bad-acquire' }
  | { type: 'release' }
  | { type: 'stats'; name: string }
  | { type: 'unknown' };

/** `line` has one character for each byte, and no line ending. */
export function parseCommand(line: string): ClientCommand {
  // For the daemon a NUL ends the line.
  const [text = ''] = line.split('\0', 1);
  if (text.startsWith('RELEASE')) return { type: 'release' };
  if (text.startsWith('STATS ')) return { type: 'stats', name: text.slice('STATS '.length) };
  const mode = text.startsWith('ACQ4ME ') ? 'me' : text.startsWith('ACQ4ANY ') ? 'any' : undefined;
  if (!mode) return { type: 'unknown' };

  const [, key, ...numbers] = text.split(' ').filter((word) => word !== '');
  const [workers = 0, places = 0, seconds = 0] = numbers.map((word) =>
    /^\d+$/.test(word) ? Number(word) : 0,
  );
  if (key === undefined || workers === 0 || places === 0) return { type: 'bad-acquire' };
  // The protocol's "maxqueue" counts holders as well as waiters.
  const limit = Math.min(workers, places, MAX_HOLDERS);
  return {
    type: 'acquire',
    mode,
    key: keyOf(Buffer.from(key, 'latin1')),
    limit,
    maxQueue: Math.min(places - limit, MAX_WAITERS),
    waitMs: Math.min(seconds * 1000, MAX_DURATION_MS),
  };
}

/**
 * Herdlock's keys are text, and decoding would turn different bad bytes into the same U+FFFD. So these go
 * by their digest, in a name that no other client of the gateway can send, since it has a space in it.
 */
function keyOf(bytes: Buffer): string {
  return isUtf8(bytes) ? bytes.toString() : `bytes ${createHash('sha256').update(bytes).digest('hex')}`;
}
