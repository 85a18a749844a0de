/**
 * What a client expects from the state that it last saw: whom to test, whom to wake and when to look again.
 * None of this is a rule. A wrong guess costs a round trip or a late hand-over, and never changes who holds.
 */
import type { Waiter } from '../../../src/core/key-state.ts';
import type { Send } from '../../../src/core/moves.ts';
import { isAcquire, type KeyRequest } from '../../../src/protocol/messages.ts';
import { sessionOf } from './format.ts';
import type { Replica } from './replica.ts';

/** A waiting client writes this often. That keeps its place, and makes up for any notification that was lost. */
const HEARTBEAT_MS = 5000;
/** How often the first waiter tests a holder that has `graceMs`. */
const GRACE_WATCH_MS = 250;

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

/** The sessions whose death would end a lease early, and that have a wake-up connection by which to tell. */
export function watchedSessions(replica: Replica): string[] {
  return holdingSessions(replica, true).filter((session) => replica.wakeUpOf(session));
}

function frontOf(queue: Iterable<Waiter>): string[] {
  const sessions = new Set<string>();
  let places = 0;
  for (const waiter of queue) {
    if (sessions.add(sessionOfWaiter(waiter)).size === FRONT_SESSIONS || ++places === FRONT_PLACES) break;
  }
  return [...sessions];
}

/** Whether the request is the release of a lease that somebody is waiting for. */
export function handsOver({ state }: Replica, request: KeyRequest | undefined): boolean {
  return request?.op === 'release' && state.queue.size > 0 && state.holders.has(request.id);
}

/** The sessions that these requests will probably have news for. Notifying them at once saves a round trip. */
function likelyNextHolders(replica: Replica, requests: KeyRequest[]): string[] {
  const { queue, herd } = replica.state;
  const releases = requests.filter((request) => handsOver(replica, request));
  if (releases.length === 0) return [];
  const nextHolders = releases.some((request) => request.op === 'release' && request.done) ? [...herd] : [];
  let places = releases.length;
  for (const waiter of queue) {
    nextHolders.push(waiter);
    if (--places === 0) break;
  }
  return nextHolders.map(sessionOfWaiter);
}

/** The sessions that will probably be granted nothing, but be concerned. Notifying them at once saves a round trip too. */
function likelyAffected(replica: Replica, requests: KeyRequest[]): string[] {
  const [nextHolder, next] = replica.state.queue;
  if (!nextHolder)
    return requests.some(waitsForAnyHolder) ? holdingSessions(replica).slice(0, FRONT_SESSIONS) : [];
  if (!next || !requests.some((request) => handsOver(replica, request))) return [];
  const needsTiming =
    nextHolder.graceMs !== null || nextHolder.ttlMs < HEARTBEAT_MS || hasDeadlineSoon(replica);
  return needsTiming ? [sessionOfWaiter(next)] : [];
}

function waitsForAnyHolder(request: KeyRequest): boolean {
  if (!isAcquire(request) || request.op === 'throttle') return false;
  return request.waitMs !== 0 && !request.shared && (request.limit ?? 1) === 1;
}

function hasDeadlineSoon({ state, position }: Replica): boolean {
  return (state.wakeAtMs ?? Infinity) < position / 1000 + HEARTBEAT_MS;
}

/** The other sessions that one exchange tests for life, and those that it notifies. */
export interface Contacts {
  asked: Set<string>;
  notified: Set<string>;
}

/** `requests` are those of the entry that `own` is about to write, and are absent for a read. */
export function addContacts(
  contacts: Contacts,
  replica: Replica,
  own: string,
  requests: KeyRequest[] | false,
  owed: string[],
): void {
  // A session that has the key to itself has nobody to test or to tell.
  if (replica.sessions.size === 1 && replica.sessions.has(own)) return;
  const isReachable = (session: string) => session !== own && replica.wakeUpOf(session) !== undefined;
  const nextHolders = likelyNextHolders(replica, requests || []);
  const mayGrant = requests && (nextHolders.length > 0 || !requests.some(isAcquire));
  const { queue, rateQueue } = replica.state;
  // Time alone frees a rate, so any entry may serve those who wait for it.
  const toAsk = [
    ...watchedSessions(replica),
    ...(mayGrant ? frontOf(queue) : []),
    ...(requests ? frontOf(rateQueue) : []),
  ];
  for (const session of toAsk.filter(isReachable)) contacts.asked.add(session);
  const toNotify = [...owed, ...nextHolders, ...likelyAffected(replica, requests || [])];
  for (const session of toNotify.filter(isReachable)) contacts.notified.add(session);
}

/** How things stood before an entry. */
export interface Before {
  first: Waiter | undefined;
  firstForRate: Waiter | undefined;
  wakeAtMs: number | null;
  /** Whether the entry's author was new to the log, or had another wake-up connection. */
  wasUnknown: boolean;
}

/** The sessions that should hear of the entry that was just played. */
export function affectedSessions(replica: Replica, author: string, before: Before, sends: Send[]): string[] {
  const { queue, rateQueue, records, wakeAtMs } = replica.state;
  const concerned = sends.map((send) => sessionOf(send.socket as string));
  // The first waiter of each queue times the records, which a refund or a new cap can bring forward.
  const isSooner = !!records && (wakeAtMs ?? Infinity) < (before.wakeAtMs ?? Infinity);
  const isSoon = hasDeadlineSoon(replica);
  if (rateQueue.first && isSoon && (isSooner || rateQueue.first !== before.firstForRate))
    concerned.push(sessionOfWaiter(rateQueue.first));
  if (!queue.first) return concerned;
  // A holder that knows who is next can test and notify that session with its release.
  if (!before.first || (before.wasUnknown && frontOf(queue).includes(author))) {
    concerned.push(...holdingSessions(replica).slice(0, FRONT_SESSIONS));
  }
  // The first waiter times the holders, and its next heartbeat may come too late for that.
  const isNews = queue.first !== before.first || before.wasUnknown || isSooner;
  if (isNews && (isSoon || watchedSessions(replica).length > 0)) concerned.push(sessionOfWaiter(queue.first));
  return concerned;
}

/** How many wait ahead of the session's first waiter in a queue, up to `FRONT_PLACES`. */
function placeIn(queue: Iterable<Waiter>, session: string): number {
  let place = 0;
  for (const waiter of queue)
    if (sessionOfWaiter(waiter) === session || ++place === FRONT_PLACES) return place;
  return FRONT_PLACES;
}

/** How long a client with no wake-up connection waits before it reads again. `nowMs` is on the store's clock. */
function pollPauseMs({ state }: Replica, place: number, nowMs: number): number {
  // The first waiter slows down as the hold grows long, so that it adds at most an eighth to it.
  const firstMs = Math.min(LONGEST_FIRST_POLL_MS, (nowMs - state.usedAtMs) / 8);
  // The others sleep through half of the wait that the queue's pace predicts.
  const paceMs = Math.max(1, (nowMs - (state.queue.first?.sinceMs ?? nowMs)) / Math.max(1, state.queue.size));
  return Math.min(LONGEST_POLL_MS, firstMs + place * Math.min(LONGEST_FIRST_POLL_MS, paceMs / 2));
}

interface Times {
  /** When the session's own first wait runs out, and the present, both on the log's clock. */
  ownDeadlineMs: number;
  logNowMs: number;
  sinceWriteMs: number;
}

/**
 * When a session that waits should next go to the log. A deadline passes only when somebody writes an entry, so each
 * session sees to its own waits, and the first in the queue to the rest.
 */
export function nextLook(
  replica: Replica,
  own: string,
  canBeWoken: boolean,
  { ownDeadlineMs, logNowMs, sinceWriteMs }: Times,
): { kind: 'read' | 'write'; inMs: number } {
  const place = Math.min(placeIn(replica.state.queue, own), placeIn(replica.state.rateQueue, own));
  const deadlineMs = (place === 0 && replica.state.wakeAtMs) || ownDeadlineMs;
  const writeInMs = Math.min(deadlineMs - logNowMs + 1, HEARTBEAT_MS - sinceWriteMs);
  let readInMs = Infinity;
  if (!canBeWoken) readInMs = pollPauseMs(replica, place, logNowMs);
  else if (place === 0 && watchedSessions(replica).some((session) => session !== own))
    readInMs = GRACE_WATCH_MS;
  return readInMs < writeInMs ? { kind: 'read', inMs: readInMs } : { kind: 'write', inMs: writeInMs };
}
