/**
 * The rules of one key, as a state machine with no I/O and no clock.
 *
 * A key is a weighted semaphore with one first-in, first-out queue. A request is admitted when nobody
 * waits ahead of it and its weight, added to the holders', is within the smallest limit that any of them
 * set, and within an operator's cap. Only a head start passes a waiter, and only those admitted are told.
 *
 * Whatever is overdue ends before
 * every command, so a late alarm delays a grant but never changes who holds.
 */

import {
  DEFAULT_RETAIN_MS,
  DEFAULT_TTL_MS,
  DEFAULT_WAIT_MS,
  MAX_ANY_WAITERS,
  MAX_WAITERS,
} from '../protocol/limits.ts';
import {
  type AdminRequest,
  isKeepable,
  type KeyRequest,
  modeOf,
  type ReleaseRequest,
  type RenewRequest,
  type WaitMode,
  type WaitRequest,
} from '../protocol/messages.ts';
import { mayHaveFence, noteFence } from './delegation.ts';
import type { EndReason } from './ended-ids.ts';
import { type Address, type Claim, type Holder, isHolder, type KeyState, type Waiter } from './key-state.ts';
import type { Effects, World } from './moves.ts';
import { endAttempt, forget, verdictOn } from './once.ts';
import { notHeld, otherMode, queueFull, socketFull, superseded, timedOut } from './refusals.ts';
import { report } from './report.ts';
import { confirmSpend, settleSpend, takeBack } from './throttle.ts';
import { Turn } from './turn.ts';
import { passes } from './wait-queue.ts';

export type Command =
  | { type: 'request'; from: Address; request: KeyRequest }
  | { type: 'socket-closed'; socket: string }
  /** A call with no socket went away before its reply. */
  | { type: 'hung-up'; ref: Address['ref']; id: string }
  | { type: 'tick' };

export function step(state: KeyState, command: Command, world: World): Effects {
  const turn = new Turn(state, world);
  turn.expireAndAdmit();
  if (command.type === 'request') answer(turn, command.request, command.from);
  else if (command.type === 'socket-closed') socketClosed(turn, command.socket);
  else if (command.type === 'hung-up') hungUp(turn, command.ref, command.id);
  turn.expireAndAdmit();
  turn.effects.wakeAtMs = state.wakeAtMs;
  return turn.effects;
}

function answer(turn: Turn, request: KeyRequest, from: Address): void {
  switch (request.op) {
    case 'acquire-for-me':
    case 'acquire-for-any':
    case 'acquire-once':
    case 'throttle':
      acquire(turn, request, from);
      break;
    case 'renew':
      renew(turn, request, from);
      break;
    case 'release':
      release(turn, request, from);
      break;
    case 'force-release':
      forceRelease(turn, request.fence, from);
      break;
    case 'settle':
      settleSpend(turn, request);
      turn.reply(from, { status: 'settled' });
      break;
    case 'forget':
      turn.reply(from, { status: 'forgotten', count: forget(turn) });
      break;
    case 'set-limit':
    case 'status':
      if (request.op === 'set-limit') setLimit(turn, request);
      turn.reply(from, { status: 'ok', ...report(turn.state, turn.world.nowMs) });
      break;
    default:
      // During a deploy, a new Worker can call an old object.
      turn.reply(from, { status: 'unavailable', message: 'This key does not know that op yet. Try again.' });
  }
}

function acquire(turn: Turn, request: WaitRequest, from: Address): void {
  const { state, world } = turn;
  const { id, waitMs = DEFAULT_WAIT_MS, maxQueue = MAX_WAITERS } = request;
  const mode = modeOf(request);
  const claim = claimOf(request);
  const known = state.find(id);
  const ended = endOf(state, id);
  const verdict = claim.once && !known && verdictOn(state, claim.once);
  const queue = state.queueOf(claim);
  const isFirst =
    !queue.first || passes({ sinceMs: world.nowMs, headStartMs: claim.headStartMs }, queue.first);

  if (claim.perMs && confirmSpend(turn, id, claim.perMs, from)) return;
  if (verdict) turn.reply(from, verdict);
  else if (ended) turn.reply(from, notHeld(ended));
  else if (!hasRoom(turn, from, id)) turn.reply(from, socketFull(world.maxIdsPerSocket as number));
  else if (known && !isRepeatOf(state, known, mode)) turn.reply(from, otherMode());
  else if (known && isHolder(known)) turn.confirm(known, 'locked', from);
  else if (known) takeOverWait(turn, known, waitMs, from);
  else if (isFirst && state.fits(claim, world.nowMs)) turn.grant(claim, from);
  else if (queue.size >= maxQueue) turn.reply(from, queueFull(state, `maxQueue ${maxQueue}`));
  else if ((mode === 'any' || mode === 'once') && state.herd.size >= MAX_ANY_WAITERS) {
    turn.reply(from, queueFull(state, `${MAX_ANY_WAITERS} for-any waiters`));
  } else if (waitMs === 0) turn.reply(from, timedOut(state, claim, world.nowMs));
  else {
    const { nowMs: sinceMs } = world;
    const deadlineMs = sinceMs + waitMs;
    const waiter: Waiter = { ...claim, mode, place: state.nextPlace, sinceMs, deadlineMs, to: from };
    state.addWaiter(waiter);
    turn.announce(waiter);
    if (queue === state.queue && queue.size === 1) recallKeeper(turn, false);
  }
}

function isRepeatOf({ records }: KeyState, known: Holder | Waiter, mode: WaitMode): boolean {
  if (!isHolder(known)) return known.mode === mode;
  return mode !== 'rate' && (mode !== 'once' || records?.once?.id === known.id);
}

function recallKeeper({ state: { keeper }, effects }: Turn, stop: boolean): void {
  if (!keeper?.socket) return;
  effects.sends.push({ socket: keeper.socket, message: { status: 'recall', id: keeper.id, stop } });
}

function setLimit(turn: Turn, { limit, forMs, reason }: AdminRequest & { op: 'set-limit' }): void {
  const untilMs = forMs === undefined ? null : turn.world.nowMs + forMs;
  turn.record('cap', limit === null ? undefined : { limit, untilMs, reason: reason ?? null });
  if (limit !== null) recallKeeper(turn, true);
  turn.expireAndAdmit();
}

/** The same acquire, sent again while it waits: it keeps its place, and takes the new deadline and address. */
function takeOverWait(turn: Turn, waiter: Waiter, waitMs: number, from: Address): void {
  turn.reply(waiter.to, superseded());
  turn.effects.waiters.push({ kind: 'drop', item: { ...waiter } });
  turn.state.update(waiter, { deadlineMs: turn.world.nowMs + waitMs, to: from });
  if (waitMs === 0) turn.timeOut(waiter);
  else turn.announce(waiter);
}

function renew(turn: Turn, request: RenewRequest, from: Address): void {
  const { id, ttlMs, forMs, fence, keep, stop } = request;
  const { state, world } = turn;
  const holder = state.holders.get(id);
  if (!holder || holder.ended) turn.reply(from, notHeld(endOf(state, id)));
  else if (!hasRoom(turn, from, id)) turn.reply(from, socketFull(world.maxIdsPerSocket as number));
  else {
    const nextTtlMs = ttlMs ?? holder.ttlMs;
    const { delegation } = holder;
    noteFence(holder, fence, world.nowMs);
    if (delegation && !keep) delegation.isKept = false;
    if (stop) delete holder.delegation;
    const lastsMs = forMs ?? (keep && delegation ? delegation.keepMs : nextTtlMs);
    // The holder may be counting on the old end, so a shorter TTL does not bring it nearer.
    state.update(holder, {
      ttlMs: nextTtlMs,
      expiresAtMs: Math.max(holder.expiresAtMs, world.nowMs + lastsMs),
      // A holder that renews over HTTP has given up on its socket, whose close must not start the grace.
      socket: from.socket,
    });
    turn.confirm(holder, 'renewed', from);
  }
}

function release(turn: Turn, request: ReleaseRequest, from: Address): void {
  const { id, done, value, unused } = request;
  const { state } = turn;
  const claim = state.find(id);
  const ended = endOf(state, id);
  const isStored = endAttempt(turn, request);

  if (!claim || ended) {
    // A grant that never reached its caller may have run out since, with minHoldMs still keeping its share.
    if (claim && isHolder(claim) && ended === 'expired' && unused) turn.end(claim, ended, true);
    // This release may have overtaken its acquire, which must not be granted when it arrives.
    if (!ended) state.endedIds.add(id, 'released');
    turn.reply(from, isStored || (unused && takeBack(turn, id)) ? { status: 'released' } : notHeld(ended));
    return;
  }
  if (isHolder(claim) && request.keep && tryToKeep(turn, claim, request.fence)) {
    turn.confirm(claim, 'renewed', from);
    return;
  }
  if (isHolder(claim)) {
    turn.end(claim, 'released', unused);
    for (const waiter of done && !isStored ? state.herd : []) {
      if (waiter.once) continue;
      turn.dequeue(waiter);
      turn.reply(waiter.to, value === undefined ? { status: 'done' } : { status: 'done', value });
    }
  } else {
    turn.dequeue(claim);
    state.endedIds.add(id, 'released');
    turn.reply(claim.to, notHeld('released'));
  }
  // The next holder hears first: the whole queue is waiting on it, and nobody on the one that left.
  turn.expireAndAdmit();
  turn.reply(from, { status: 'released' });
}

/** Returns whether the lease outlives a release with `keep`. */
function tryToKeep({ state, world }: Turn, holder: Holder, fence = holder.fence): boolean {
  const { delegation } = holder;
  // A late or repeated copy must not shorten, or end, a lease that a later caller is counting on.
  if (fence < holder.fence || delegation?.isKept) return true;
  if (!delegation || state.isWanted) return false;
  noteFence(holder, fence, world.nowMs);
  delegation.isKept = true;
  state.update(holder, { expiresAtMs: world.nowMs + delegation.keepMs });
  return true;
}

function forceRelease(turn: Turn, fence: number | undefined, from: Address): void {
  const holders = [...turn.state.holders.values()].filter(
    (each) => fence === undefined || mayHaveFence(each, fence),
  );
  for (const holder of holders) turn.end(holder, 'forced', true);
  turn.reply(from, { status: 'released', count: holders.length });
}

function socketClosed(turn: Turn, socket: string): void {
  const { state, world } = turn;
  for (const claim of state.onSocket(socket)) {
    if (!isHolder(claim)) turn.dequeue(claim);
    else if (claim.graceMs === null) state.update(claim, { socket: null });
    else {
      const expiresAtMs = Math.min(claim.expiresAtMs, world.nowMs + claim.graceMs);
      state.update(claim, { socket: null, expiresAtMs });
      turn.store('put', claim);
    }
  }
}

function hungUp(turn: Turn, ref: Address['ref'], id: string): void {
  const waiter = turn.state.findWaiter(id);
  // A later request may have taken the wait over, and then it is not this call's to end.
  if (waiter?.to.socket === null && waiter.to.ref === ref) turn.dequeue(waiter);
}

function claimOf(request: WaitRequest): Claim {
  const claim: Claim = {
    id: request.id,
    owner: request.owner ?? null,
    weight: request.weight ?? 1,
    limit: request.shared ? null : (request.limit ?? 1),
    ttlMs: request.ttlMs ?? DEFAULT_TTL_MS,
    graceMs: request.graceMs ?? null,
    minHoldMs: request.minHoldMs ?? 0,
  };
  if (request.headStartMs) claim.headStartMs = request.headStartMs;
  if (request.op === 'throttle')
    return { ...claim, weight: request.cost ?? 1, limit: request.rate, perMs: request.perMs };
  if (request.op === 'acquire-once')
    claim.once = {
      fingerprint: request.fingerprint ?? null,
      retainMs: request.retainMs ?? DEFAULT_RETAIN_MS,
    };
  if (request.keepMs && request.op === 'acquire-for-me' && isKeepable(request)) claim.keepMs = request.keepMs;
  return claim;
}

function endOf(state: KeyState, id: string): EndReason | undefined {
  return state.holders.get(id)?.ended ?? state.endedIds.get(id);
}

function hasRoom({ state, world }: Turn, { socket }: Address, id: string): boolean {
  if (socket === null || world.maxIdsPerSocket === undefined) return true;
  return state.onSocket(socket).filter((claim) => claim.id !== id).length < world.maxIdsPerSocket;
}
