/** What a key's records ask of its log: that it lasts as long as they do and no longer, and that a repeat adds no entry. */
import { KeyState, minHoldEndMs } from '../../../src/core/key-state.ts';
import { step } from '../../../src/core/step.ts';
import { DEFAULT_RETAIN_MS, KEEP_IDLE_KEY_MS, MAX_DURATION_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest, Message } from '../../../src/protocol/messages.ts';
import type { Replica } from './replica.ts';

/** A store needs a number, so a cap with no end keeps its log for a century. */
const CENTURY_MS = 100 * 365 * 86_400_000;

/** A store may keep a log for this much longer than it was asked to, since it rounds the time up. */
const ROUNDING_MS = 120_000;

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

/** Whether the request may end a record early. */
export function mayEndRecord(request: KeyRequest | undefined): boolean {
  return request?.op === 'forget' || request?.op === 'set-limit';
}

/** Whether the log is kept for longer than its records and any lease can explain. It does not look at the claims. */
export function outlastsRecords({ state, position }: Replica, keptUntilMs: number): boolean {
  const lastEndMs = Math.max(position / 1000, state.recordsUntilMs) + MAX_DURATION_MS;
  return keptUntilMs > lastEndMs + KEEP_IDLE_KEY_MS + ROUNDING_MS;
}

/** Until when the log must last if it gets no further entry, or only entries that grant the key to its waiters. */
export function neededUntilMs({ state, position }: Replica): number {
  const nowMs = position / 1000;
  let lastEndMs = Math.max(nowMs, state.recordsUntilMs);
  for (const holder of state.holders.values()) {
    lastEndMs = Math.max(lastEndMs, holder.expiresAtMs, minHoldEndMs(holder));
  }
  for (const { ttlMs, minHoldMs, once, perMs } of state.waiters()) {
    const recordMs = once?.retainMs ?? perMs ?? 0;
    lastEndMs = Math.max(lastEndMs, nowMs + Math.max(ttlMs, minHoldMs) + recordMs);
  }
  return Math.ceil(lastEndMs) + KEEP_IDLE_KEY_MS;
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
