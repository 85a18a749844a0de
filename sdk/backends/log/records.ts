/** What a key's records ask of its log: that it lasts as long as they do, and that a repeat does not lengthen it. */
import { KeyState } from '../../../src/core/key-state.ts';
import { step } from '../../../src/core/step.ts';
import { DEFAULT_RETAIN_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest, Message } from '../../../src/protocol/messages.ts';
import type { Replica } from './replica.ts';

/** A store needs a number, so a cap with no end keeps its log for a century. */
const CENTURY_MS = 100 * 365 * 86_400_000;

/** How long the record that a request leaves may last. */
export function recordMsOf(request: KeyRequest): number {
  if (request.op === 'acquire-once') return request.retainMs ?? DEFAULT_RETAIN_MS;
  if (request.op === 'set-limit') return request.limit === null ? 0 : (request.forMs ?? CENTURY_MS);
  return request.op === 'throttle' || request.op === 'settle' ? request.perMs : 0;
}

/** How long the records last after the replica's last entry. */
export function recordMsLeft({ state, position }: Replica): number {
  return Math.min(CENTURY_MS, state.recordsUntilMs - position / 1000);
}

/** Whether the log should be read first, in case that answers the request. */
export function mayNeedNoEntry(request: KeyRequest | undefined): boolean {
  return request?.op === 'status' || request?.op === 'acquire-once' || request?.op === 'forget';
}

/**
 * Returns the answer to a `once` that has succeeded, or to a `forget` that finds no success. Neither changes the key,
 * and neither depends on who holds or waits, so the rules are run on the record alone.
 */
export function answerFromRecords(
  { state }: Replica,
  request: KeyRequest,
  nowMs: number,
): Message | undefined {
  const once = state.records?.once;
  const { recordsChanged, sends } = step(
    new KeyState({ records: once && { once } }),
    { type: 'request', from: { socket: null, ref: 0 }, request },
    { nowMs, isLive: () => true },
  );
  return recordsChanged ? undefined : sends[0]?.message;
}
