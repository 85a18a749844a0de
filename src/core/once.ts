/** The rules of `once`. An attempt is a lease like any other; these rules decide who may start one, and what it leaves. */
import { KEEP_IDLE_KEY_MS } from '../protocol/limits.ts';
import type { Message, ReleaseRequest } from '../protocol/messages.ts';
import type { Holder, KeyState, OnceTerms } from './key-state.ts';
import type { Moves } from './moves.ts';
import { mismatch } from './refusals.ts';

/** Returns the answer to a caller who must not run the work: its result, or that it is other work. */
export function verdictOn(state: KeyState, { fingerprint }: OnceTerms): Message | undefined {
  const record = state.records?.once;
  if (!record) return undefined;
  const isRunning = state.holders.get(record.id as string)?.ended === null;
  if (record.fingerprint !== fingerprint && (record.success || isRunning)) return mismatch(!!record.success);
  if (!record.success) return undefined;
  const { atMs, ...result } = record.success;
  return { status: 'done', ...result };
}

/** Follows every grant, since any new holder ends the last attempt's right to store a late success. */
export function noteGrant(turn: Moves, id: string, terms: OnceTerms | undefined): void {
  const record = turn.state.records?.once;
  if (terms) {
    turn.record('once', { ...terms, attempts: (record?.attempts ?? 0) + 1, id, untilMs: 0 });
    answerWaiters(turn);
  } else if (record?.id && !record.success) turn.record('once', { ...record, id: null });
}

/** Keeps the record for longer than its attempt's lease, and returns what the holder is told of it. */
export function extendAttempt(turn: Moves, { id, expiresAtMs }: Holder): { attempt: number } | undefined {
  const record = turn.state.records?.once;
  if (record?.id !== id) return undefined;
  turn.record('once', { ...record, untilMs: expiresAtMs + Math.max(record.retainMs, KEEP_IDLE_KEY_MS) });
  return { attempt: record.attempts };
}

/** Applies a release to the attempt that it ends, if any. Returns whether that attempt's success is now stored. */
export function endAttempt(turn: Moves, { id, done, value, omitted, unused }: ReleaseRequest): boolean {
  const record = turn.state.records?.once;
  if (record?.id !== id) return false;
  if (record.success) return !!done;
  if (unused) {
    const attempts = record.attempts - 1;
    turn.record('once', attempts > 0 ? { ...record, attempts, id: null } : undefined);
  }
  if (!done) return false;
  const atMs = turn.world.nowMs;
  const success = { atMs, ...(value !== undefined && { value }), ...(omitted && { omitted }) };
  turn.record('once', { ...record, success, untilMs: atMs + record.retainMs });
  answerWaiters(turn);
  return true;
}

/** Returns how many successes it forgot. An attempt that is under way is left alone. */
export function forget(turn: Moves): number {
  if (!turn.state.records?.once?.success) return 0;
  turn.record('once', undefined);
  return 1;
}

function answerWaiters(turn: Moves): void {
  for (const waiter of turn.state.herd) {
    const verdict = waiter.once && verdictOn(turn.state, waiter.once);
    if (!verdict) continue;
    turn.dequeue(waiter);
    turn.reply(waiter.to, verdict);
  }
}
