// The database knows nothing of locks. It keeps a log for each key, puts the clients' commands in order, and stamps
// them with the time. Each client replays the log through the service's own rules, so a call is one round trip and
// never conflicts with another. A release carries the new entries to the next waiter. Waiting clients also write every
// 5 s, which makes up for a lost wake-up, and a snapshot regularly replaces the older entries. Every client of a key
// reads all of its entries, so a cycle costs more as clients are added, but not as their queues grow.
//
// A log is named by the first 32 characters of its key's SHA-256, in base64url. A database that can list its logs is
// told the key too, for `herdlock status`. It sees owners, shared results and lease ids: whoever can read a log can
// release its leases. An idle log is deleted five minutes after its leases and records could have ended, by the next
// client to write in Postgres and MySQL, and by expiry in Redis. Memcached keeps one for a day.
//
// A write can only put that time off, since its author may not have seen the latest entries. So when a record ends
// early, the author of the last entry shortens the log's life in a call of its own, which fails if the log has grown.
// The author of that later entry then finds the log kept for too long, and does the same.
//
// The rules are part of the stored format, because clients that read one log differently could both grant. A client
// that meets a newer format fails with `invalid`, and names it.
//
// A client whose wake-up connection is cut polls until it has opened another. If another client notices first, it is
// taken for dead: its waits go to the back of the queue, and a lease with `graceMs` lasts only if it is renewed
// within that grace.

import type { Send } from '../../../src/core/moves.ts';
import { endOfRecord } from '../../../src/core/records.ts';
import { report } from '../../../src/core/report.ts';
import { type Clock, sleep } from '../../../src/leasing/clock.ts';
import { CLOSED, type LinkEvents, unreachable } from '../../../src/leasing/connector.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import { DEFAULT_TTL_MS, MAX_DURATION_MS } from '../../../src/protocol/limits.ts';
import { type Failure, isAcquire, type KeyRequest } from '../../../src/protocol/messages.ts';
import {
  formatOf,
  type Page,
  readPage,
  readRows,
  type StoredEntry,
  socketName,
  writeEntry,
} from './format.ts';
import { LogLink, type LogLinkOwner } from './log-link.ts';
import { LogLinks } from './log-links.ts';
import { type LogListener, LogReader } from './log-reader.ts';
import { type Batch, Outbox, type Outgoing } from './outbox.ts';
import * as prediction from './prediction.ts';
import {
  answerFromRecords,
  mayEndRecord,
  neededUntilMs,
  outlastsRecords,
  recordMsLeft,
  recordMsOf,
} from './records.ts';
import { type Exchange, Postponed } from './store.ts';
import type { Stores } from './stores.ts';
import type { WakeUpKeeper } from './wake-up-keeper.ts';

/** What a log's client needs of its session. */
export interface LogSession {
  readonly name: string;
  readonly clock: Clock;
  readonly timeoutMs: number;
  readonly isClosed: boolean;
  readonly stores: Stores;
  readonly wakeUp: WakeUpKeeper;
  /** Returns a number that the session has not used before. */
  nextNumber(): number;
  /** Makes `close` wait for the work, whatever its outcome. */
  track(work: Promise<unknown>): void;
  wrote(): void;
  wentIdle(client: LogClient): void;
}

/** An exchange under way. */
interface RoundTrip extends Batch, prediction.Contacts {
  startedAtMs: number;
  /** Whether its entry has been played, which answers its requests. */
  wasPlayed: boolean;
  /** Whether it is taken for lost, so that the next exchange does not wait for it. */
  isOverdue: boolean;
}

const OVERTAKEN = unreachable('The log was compacted before the reply was read.');

/** One client's dealings with one key: it writes the client's requests to the log, and replays the log to answer them. */
export class LogClient implements LogLinkOwner, LogListener {
  readonly log: string;
  readonly key: string;
  readonly #session: LogSession;
  readonly #links = new LogLinks();
  readonly #outbox = new Outbox();
  readonly #reader = new LogReader(this);
  /** By serial. */
  readonly #trips = new Map<number, RoundTrip>();
  #awaitingPong: LogLink[] = [];
  #isFlushPlanned = false;
  /** The log's clock less ours. It errs low, so a timer is never early. */
  #offsetMs = 0;
  #wroteAtMs = 0;
  /** The last of this client's entries to be played, and a time on our clock before it was stamped. */
  #ownEntry = { position: Infinity, startedAtMs: 0 };
  /** Until when the store keeps the log, if this client's last write showed that this may be too long. */
  #suspectEndMs: number | undefined;
  #cancelTimer: Cancel | undefined;

  constructor(log: string, key: string, session: LogSession) {
    this.log = log;
    this.key = key;
    this.#session = session;
  }

  openLink(events: LinkEvents): LogLink {
    const number = this.#session.nextNumber();
    const link = new LogLink(this, events, number, socketName(this.#session.name, number));
    this.#links.add(link);
    return link;
  }

  submit(link: LogLink, ref: number, request: KeyRequest): void {
    if (this.#session.isClosed) {
      link.answerAll(CLOSED);
      return;
    }
    if (isAcquire(request)) this.#outbox.expectRecord(recordMsOf(request));
    if (isAcquire(request) && request.op !== 'throttle') {
      this.#outbox.expectLease(Math.max(request.ttlMs ?? DEFAULT_TTL_MS, request.minHoldMs ?? 0));
    } else if (request.op === 'renew') {
      const known = this.#reader.replica.state.holders.get(request.id);
      this.#outbox.expectLease(request.ttlMs ?? (link.holds && known ? known.ttlMs : MAX_DURATION_MS));
    }
    this.#outbox.request(link, ref, request);
    this.#goOn();
  }

  /** A waiter's own heartbeats and polls test the connection. So a ping is answered unless one of those is stuck. */
  ping(link: LogLink): void {
    this.#awaitingPong.push(link);
    if (!this.#isExchanging) queueMicrotask(() => this.#pong());
  }

  remove(link: LogLink, mustTell: boolean): void {
    this.#links.delete(link);
    if (mustTell) this.#outbox.end(link);
    this.#goOn();
  }

  /** Takes the exchanges under way for lost. It returns when the oldest of them began, or `Infinity`. */
  stopWaiting(): number {
    const trips = [...this.#trips.values()].filter(({ isOverdue }) => !isOverdue);
    for (const trip of trips) trip.isOverdue = true;
    this.#goOn();
    return trips[0]?.startedAtMs ?? Infinity;
  }

  /** Writes an entry if this client may be holding or waiting, so that the log names its present wake-up connection. */
  announce(): void {
    if (this.#links.isEmpty) return;
    this.#outbox.want('write');
    this.#goOn();
  }

  notified(text: string): void {
    if (this.#links.isEmpty) return;
    try {
      const { entries } = readRows(text.split('\n'));
      if (entries.length === 0) this.#outbox.want('read');
      else this.#reader.takePushed(entries);
    } catch {
      // A read meets the same fault, and has callers to report it to.
      this.#outbox.want('read');
    }
    this.#goOn();
  }

  play(stored: StoredEntry): void {
    const { name, wakeUp, stores } = this.#session;
    const { replica } = this.#reader;
    const { from, serial } = stored.entry;
    const trip = from === name ? this.#trips.get(serial) : undefined;
    if (stored.dead.length > 0 && stored.dead.includes(replica.wakeUpOf(name) ?? '')) {
      this.#reader.hasMissedNews = true;
      if (stored.dead.includes(wakeUp.name ?? '')) wakeUp.replace();
    }
    if (!trip) {
      for (const send of replica.apply(stored)) this.#deliver(send);
      return;
    }

    const before = {
      first: replica.state.queue.first,
      firstForRate: replica.state.rateQueue.first,
      wakeAtMs: replica.state.wakeAtMs,
      recordsUntilMs: replica.state.recordsUntilMs,
      wasUnknown: replica.sessions.get(name)?.bell !== stored.entry.bell,
    };
    const sends = replica.apply(stored);
    trip.wasPlayed = true;
    this.#ownEntry = { position: stored.position, startedAtMs: trip.startedAtMs };
    for (const send of sends) this.#deliverOwn(send, trip);
    // A request does not always tell how long its record lasts: a success may come long after its lease, for one.
    if (
      replica.state.recordsUntilMs > before.recordsUntilMs &&
      recordMsLeft(replica) > trip.keepMs + trip.recordsMs
    ) {
      this.#outbox.expectRecord(recordMsLeft(replica));
      this.#outbox.want('write');
    }
    for (const session of prediction.affectedSessions(replica, name, before, sends))
      if (session !== name && !trip.notified.has(session) && replica.wakeUpOf(session))
        this.#outbox.notify(session);
    if (!replica.isAtMark || !stores.current.compact) return;
    // A compaction that fails is made up for by the next.
    const compaction = {
      log: this.log,
      position: stored.position,
      snapshot: replica.snapshot(),
      dropBefore: replica.keptFrom,
    };
    this.#session.track(stores.current.compact(compaction));
  }

  caughtUp(): void {
    this.#links.catchUp(this.#reader.replica);
  }

  get #isExchanging(): boolean {
    for (const { isOverdue } of this.#trips.values()) if (!isOverdue) return true;
    return false;
  }

  /** Starts whatever is due. It waits for the end of the present task, so that calls made together share an entry. */
  #goOn(): void {
    if (this.#isFlushPlanned) return;
    this.#isFlushPlanned = true;
    this.#session.track(Promise.resolve().then(() => this.#flush()));
  }

  #flush(): void {
    this.#isFlushPlanned = false;
    this.#cancelTimer?.();
    if (this.#session.isClosed) return;
    // One exchange at a time keeps the client's calls in order. But a whole queue is waiting for a release.
    if (this.#isExchanging) {
      const urgent = this.#outbox.takeUrgent(({ request }) =>
        prediction.handsOver(this.#reader.replica, request),
      );
      if (urgent) this.#session.track(this.#send(urgent));
      return;
    }
    if (this.#reader.dropEarly()) this.#outbox.want('read');
    if (this.#outbox.isDue) {
      this.#session.track(this.#send(this.#outbox.take()));
      return;
    }
    this.#shortenLog();
    if (!this.#links.isEmpty) this.#setTimer();
    else {
      this.#trips.clear();
      this.#outbox.forgetLeases();
      this.#session.wentIdle(this);
    }
  }

  async #send(batch: Batch): Promise<void> {
    const { wakeUp, stores, clock, timeoutMs } = this.#session;
    const serial = this.#session.nextNumber();
    const trip: RoundTrip = {
      ...batch,
      asked: new Set(),
      notified: new Set(),
      startedAtMs: clock.nowMs(),
      wasPlayed: false,
      isOverdue: false,
    };
    this.#trips.set(serial, trip);
    try {
      const mayHold = batch.messages.some(
        ({ request }) => request && (isAcquire(request) || request.op === 'renew'),
      );
      const opening = mayHold && wakeUp.ensure(timeoutMs / 4);
      if (opening) await opening;
      if (batch.writes) this.#wroteAtMs = clock.nowMs();
      const nowMs = await this.#exchange(trip, serial);
      if (batch.writes && !trip.wasPlayed) this.#fail(batch.messages, OVERTAKEN);
      this.#answerInspections(batch, nowMs);
    } catch (error) {
      const failure = stores.failureOf(error);
      this.#fail([...batch.messages, ...batch.inspections], failure);
      if (!trip.isOverdue) this.#links.failWaits(failure);
    }
    this.#trips.delete(serial);
    this.#pong();
    this.#goOn();
  }

  /** Returns the log's time. */
  async #exchange(trip: RoundTrip, serial: number): Promise<number> {
    const { stores, clock } = this.#session;
    if (this.#session.isClosed) throw new Error(CLOSED.message);
    const exchange = this.#prepare(trip, serial);
    let page: Page;
    try {
      page = readPage(await stores.exchange(exchange));
    } catch (error) {
      if (!(error instanceof Postponed)) throw error;
      // This client may be one of the holders that must hear.
      this.#reader.takePage(readPage(error.page), exchange.since);
      await sleep(clock, error.forMs);
      return this.#exchange(trip, serial);
    }
    if (trip.writes) this.#session.wrote();
    this.#reader.takePage(page, exchange.since);
    if (
      outlastsRecords(this.#reader.replica, page.keptUntilMs) ||
      trip.messages.some(({ request }) => mayEndRecord(request))
    ) {
      this.#suspectEndMs = page.keptUntilMs;
    }
    // A session counts as dead only once an entry in the log says so, since every client must decide the same.
    if (page.dead.some((name) => !page.entries.at(-1)?.dead.includes(name))) this.#outbox.want('write');
    const nowMs = page.nowMs + this.#reader.replica.leadMs;
    this.#offsetMs = nowMs - clock.nowMs();
    return nowMs;
  }

  #prepare(trip: RoundTrip, serial: number): Exchange {
    const { name, wakeUp, stores } = this.#session;
    const { replica } = this.#reader;
    const { messages, writes, keepMs, recordsMs } = trip;
    const requests = messages.flatMap(({ request }) => request ?? []);
    prediction.addContacts(trip, replica, name, writes && requests, trip.toNotify);
    const commands = messages.map(({ text }) => text);
    const format = Math.max(replica.format, ...requests.map(formatOf));
    const acquires = requests.some(isAcquire);
    const isNamed = acquires || requests.some(({ op }) => op === 'set-limit');
    const key = isNamed && stores.current.logs ? this.key : undefined;
    return {
      log: this.log,
      since: replica.position,
      entry: writes ? writeEntry(name, serial, wakeUp.number, commands, key, format) : null,
      acquires,
      ask: [...trip.asked].map((session) => replica.wakeUpOf(session) as string),
      // A session has seen its own last entry, and perhaps no more.
      notify: [...trip.notified].map((session) => ({
        wakeUp: replica.wakeUpOf(session) as string,
        since: replica.sessions.get(session)?.heardAt ?? 0,
      })),
      keepMs: keepMs + recordsMs,
      keepLeasesMs: keepMs,
    };
  }

  /** If it fails, the key's next write leads here again. */
  #shortenLog(): void {
    const keptUntilMs = this.#suspectEndMs;
    const { current } = this.#session.stores;
    if (!keptUntilMs || !current.shorten) return;
    this.#suspectEndMs = undefined;
    const { replica } = this.#reader;
    const untilMs = neededUntilMs(replica);
    if (untilMs < keptUntilMs) {
      this.#session.track(current.shorten({ log: this.log, position: replica.position, untilMs }));
    }
  }

  /** Passes on what the key said in reply to an entry of this client's. */
  #deliverOwn(send: Send, trip: RoundTrip): void {
    const { message } = send;
    if (message.status === 'timeout' || message.status === 'queue_full') {
      const refused = trip.messages.find(({ link, ref }) => link.socket === send.socket && ref === send.ref);
      const isUntested = (session: string) => session !== this.#session.name && !trip.asked.has(session);
      // The holder that stood in the way may be dead. The client did not know of it, so it has not tested it.
      if (refused && !refused.isRepeat && prediction.watchedSessions(this.#reader.replica).some(isUntested)) {
        this.#outbox.add({ ...refused, isRepeat: true });
        return;
      }
    }
    // Another process may have raised the TTL, and a lease must not count on more time than its log has.
    const outlastsLog = message.status === 'renewed' && message.validForMs > trip.keepMs;
    this.#deliver(outlastsLog ? { ...send, message: { ...message, validForMs: trip.keepMs } } : send);
  }

  /** Passes on what the key said at the entry that was just played. */
  #deliver(send: Send): void {
    const { position, startedAtMs } = this.#ownEntry;
    const { replica } = this.#reader;
    this.#links.deliver(send, replica, position <= replica.position ? startedAtMs : undefined);
  }

  #answerInspections({ inspections, writes }: Batch, logNowMs: number): void {
    const { replica } = this.#reader;
    const { state, position } = replica;
    const nowMs = Math.max(logNowMs, position / 1000);
    // A deadline that has passed takes effect only at the next entry.
    const deadlines = [state.wakeAtMs ?? Infinity, ...Object.values(state.records ?? {}).map(endOfRecord)];
    const isOutOfDate = !writes && Math.min(...deadlines) <= nowMs;
    for (const inspection of inspections) {
      const { link, ref, request } = inspection;
      if (request && request.op !== 'status') {
        const message = answerFromRecords(replica, request, nowMs);
        if (message) link.receive({ ref, message });
        // The end of a closed link may be in the log already, and then nothing would end its wait.
        else if (!link.isClosed) this.#outbox.add({ ...inspection, needsEntry: true });
      } else if (isOutOfDate) {
        this.#outbox.add(inspection);
        this.#outbox.want('write');
      } else link.receive({ ref, message: { status: 'ok', ...report(state, nowMs) } });
    }
  }

  #fail(messages: Outgoing[], message: Failure): void {
    for (const { link, ref, request } of messages)
      if (request) this.#links.deliver({ socket: link.socket, ref, message }, this.#reader.replica);
    // Nobody else will send these again, and a wait that was left in the queue would be granted to nobody.
    this.#outbox.putBack(messages.filter(({ request }) => !request));
  }

  #pong(): void {
    for (const link of this.#awaitingPong.splice(0)) link.pong();
  }

  #setTimer(): void {
    const ownDeadlineMs = this.#links.firstDeadlineMs;
    if (ownDeadlineMs === undefined) return;
    const { name, wakeUp, clock } = this.#session;
    const nowMs = clock.nowMs();
    const times = { ownDeadlineMs, logNowMs: nowMs + this.#offsetMs, sinceWriteMs: nowMs - this.#wroteAtMs };
    const { kind, inMs } = prediction.nextLook(this.#reader.replica, name, wakeUp.number !== 0, times);
    this.#cancelTimer = clock.after(inMs, () => {
      this.#outbox.want(kind);
      this.#goOn();
    });
  }
}
