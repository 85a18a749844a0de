/**
 * What a client expects from the state that it last saw: whom to test, whom to wake and when to look again.
 * None of this is a rule. A wrong guess costs a round trip or a late hand-over, and never changes who holds.
 */
import type { Waiter } from '../../../src/core/key-state.ts';
import type { Send } from '../../../src/core/turn.ts';
import { isAcquire, type KeyRequest } from '../../../src/protocol/messages.ts';
import { sessionOf } from './format.ts';
import type { Replica } from './replica.ts';

/** A waiting client writes this often. That keeps its place, and makes up for any ring that was lost. */
export const HEARTBEAT_MS = 5000;
/** How often the first waiter tests a holder that has `graceMs`. */
export const GRACE_WATCH_MS = 250;

/** This many sessions at the front of the queue are tested before one of them is granted the key. */
const FRONT_SESSIONS = 16;
/** No look at the queue goes further than this, so that a command's cost does not grow with it. */
const FRONT_PLACES = 64;
const LONGEST_FIRST_POLL_MS = 100;
const LONGEST_POLL_MS = 500;

function sessionOfWaiter(waiter: Waiter): string {
  return sessionOf(waiter.to.socket as string);
}

function holdingSessions({ state }: Replica, onlyWithGrace = false): string[] {
  const sessions: string[] = [];
  for (const { socket, graceMs } of state.holders.values()) {
    if (socket !== null && !(onlyWithGrace && graceMs === null)) sessions.push(sessionOf(socket));
  }
  return sessions;
}

/** The sessions whose death would end a lease early, and that have a bell by which to tell. */
export function watchedSessions(replica: Replica): string[] {
  return holdingSessions(replica, true).filter((session) => replica.bellOf(session));
}

export function frontSessions({ state }: Replica): string[] {
  const sessions = new Set<string>();
  let places = 0;
  for (const waiter of state.queue) {
    if (sessions.add(sessionOfWaiter(waiter)).size === FRONT_SESSIONS || ++places === FRONT_PLACES) break;
  }
  return [...sessions];
}

/** Whether the request is the release of a lease that somebody is waiting for. */
export function handsOver({ state }: Replica, request: KeyRequest | undefined): boolean {
  return request?.op === 'release' && state.queue.size > 0 && state.holders.has(request.id);
}

/** The sessions that these requests will probably have news for. Ringing them at once saves a round trip. */
export function likelyHeirs(replica: Replica, requests: KeyRequest[]): string[] {
  const { queue, anyWaiters } = replica.state;
  const releases = requests.filter((request) => handsOver(replica, request));
  if (releases.length === 0) return [];
  const heirs = releases.some((request) => request.op === 'release' && request.done) ? [...anyWaiters] : [];
  let places = releases.length;
  for (const waiter of queue) {
    heirs.push(waiter);
    if (--places === 0) break;
  }
  return heirs.map(sessionOfWaiter);
}

/** The sessions that will probably be granted nothing, but be concerned. Ringing them at once saves a round trip too. */
export function likelyOnlookers(replica: Replica, requests: KeyRequest[]): string[] {
  const [heir, next] = replica.state.queue;
  if (!heir) return requests.some(waitsForAnyHolder) ? holdingSessions(replica).slice(0, FRONT_SESSIONS) : [];
  if (!next || !requests.some((request) => handsOver(replica, request))) return [];
  const needsTiming = heir.graceMs !== null || heir.ttlMs < HEARTBEAT_MS || hasDeadlineSoon(replica);
  return needsTiming ? [sessionOfWaiter(next)] : [];
}

function waitsForAnyHolder(request: KeyRequest): boolean {
  return isAcquire(request) && request.waitMs !== 0 && !request.shared && (request.limit ?? 1) === 1;
}

function hasDeadlineSoon({ state, position }: Replica): boolean {
  return (state.deadlines.first?.atMs ?? Infinity) < position / 1000 + HEARTBEAT_MS;
}

/** How things stood before a line. */
export interface Before {
  first: Waiter | undefined;
  /** Whether the line's author was new to the log, or had another bell. */
  wasUnknown: boolean;
}

/** The sessions that should hear of the line that was just played. */
export function concernedSessions(replica: Replica, author: string, before: Before, sends: Send[]): string[] {
  const { queue } = replica.state;
  const concerned = sends.map((send) => sessionOf(send.socket as string));
  if (!queue.first) return concerned;
  // A holder that knows who is next can test and ring that session with its release.
  if (!before.first || (before.wasUnknown && frontSessions(replica).includes(author))) {
    concerned.push(...holdingSessions(replica).slice(0, FRONT_SESSIONS));
  }
  // The first waiter times the holders, and its next heartbeat may come too late for that.
  const isSoon = hasDeadlineSoon(replica);
  const isNews = queue.first !== before.first || before.wasUnknown;
  if (isNews && (isSoon || watchedSessions(replica).length > 0)) concerned.push(sessionOfWaiter(queue.first));
  return concerned;
}

/** How many wait ahead of the session's first waiter. */
export function placeOf({ state }: Replica, session: string): number {
  let place = 0;
  for (const waiter of state.queue)
    if (sessionOfWaiter(waiter) === session || ++place === FRONT_PLACES) break;
  return place;
}

/** How long a client with no bell waits before it reads again. `nowMs` is on the store's clock. */
export function pollPauseMs({ state }: Replica, place: number, nowMs: number): number {
  // The first waiter slows down as the hold grows long, so that it adds at most an eighth to it.
  const firstMs = Math.min(LONGEST_FIRST_POLL_MS, (nowMs - state.usedAtMs) / 8);
  // The others sleep through half of the wait that the queue's pace predicts.
  const paceMs = Math.max(1, (nowMs - (state.queue.first?.sinceMs ?? nowMs)) / Math.max(1, state.queue.size));
  return Math.min(LONGEST_POLL_MS, firstMs + place * Math.min(LONGEST_FIRST_POLL_MS, paceMs / 2));
}
