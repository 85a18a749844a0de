import { MAX_BATCH_BYTES, MAX_BATCH_MESSAGES } from './limits.ts';

/** Joins messages, each of them JSON already, into frames of the socket for all keys. Both ends send with this. */
export function toBatches(messages: string[]): string[] {
  const frames: string[] = [];
  for (let from = 0, to = 0; from < messages.length; from = to) {
    // A character takes at most three bytes, and a comma or a bracket follows each message.
    let bytes = 1;
    for (; to < messages.length && to - from < MAX_BATCH_MESSAGES; to++) {
      bytes += 3 * (messages[to] as string).length + 1;
      if (bytes > MAX_BATCH_BYTES && to > from) break;
    }
    frames.push(`[${messages.slice(from, to).join(',')}]`);
  }
  return frames;
}
