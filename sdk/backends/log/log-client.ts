import { report } from '../../../src/core/report.ts';
import type { Send } from '../../../src/core/turn.ts';
import { type Cancel, type Clock, sleep } from '../../../src/leasing/runtime.ts';
import { type ChannelReply, unreachable } from '../../../src/leasing/transport.ts';
import { DEFAULT_TTL_MS, MAX_DURATION_MS } from '../../../src/protocol/limits.ts';
import { hasCode } from '../../../src/protocol/lock-error.ts';
import { isAcquire, type KeyRequest } from '../../../src/protocol/messages.ts';
import { damaged, type Line, type Page, readPage, readRows, socketName, writeEntry } from './format.ts';
import { type ChannelOwner, StoreChannel } from './log-link.ts';
import { KeyChannels } from './log-links.ts';
import { type Batch, type Letter, Outbox } from './outbox.ts';
import * as foresight from './prediction.ts';
import { Replica } from './replica.ts';
import { type Exchange, Postponed } from './store.ts';
import type { Connection } from './stores.ts';
import type { BellKeeper } from './wake-up-keeper.ts';

/** What a follower needs of its session. */
export interface FollowerContext {
  readonly name: string;
  readonly clock: Clock;
  readonly connection: Connection;
  readonly bell: BellKeeper;
  /** Returns a number that the session has not used before. */
  nextNumber(): number;
  wentIdle(follower: Follower): void;
}

/** An exchange under way. */
interface Flight extends Batch {
  asked: Set<string>;
  rung: Set<string>;
  startedAtMs: number;
  /** Whether its line has been played, which answers its requests. */
  wasPlayed: boolean;
}

const OVERTAKEN = unreachable('The log was compacted before the reply was read.', 'stalled');

/** One client's dealings with one key: it writes the client's requests to the log, and replays the log to answer them. */
export class Follower implements ChannelOwner {
  readonly log: string;
  readonly #session: FollowerContext;
  readonly #channels = new KeyChannels();
  readonly #outbox = new Outbox();
  /** By serial. */
  readonly #flights = new Map<number, Flight>();
  #replica = new Replica();
  /** Lines that were pushed ahead of the reply that comes before them. */
  #early: Line[] = [];
  #hasMissedNews = false;
  #isFlushPlanned = false;
  /** The store's clock less ours. It errs low, so a timer is never early. */
  #offsetMs = 0;
  #wroteAtMs = 0;
  /** The last of this client's lines to be played, and a time on our clock before it was stamped. */
  #ownLine = { position: Infinity, startedAtMs: 0 };
  #cancelTimer: Cancel | undefined;

  constructor(log: string, session: FollowerContext) {
    this.log = log;
    this.#session = session;
  }

  openChannel(): StoreChannel {
    const number = this.#session.nextNumber();
    const channel = new StoreChannel(this, number, socketName(this.#session.name, number));
    this.#channels.add(channel);
    return channel;
  }

  submit(channel: StoreChannel, ref: number, request: KeyRequest): void {
    if (isAcquire(request)) {
      this.#outbox.expectLease(Math.max(request.ttlMs ?? DEFAULT_TTL_MS, request.minHoldMs ?? 0));
    } else if (request.op === 'renew') {
      const known = this.#replica.state.holders.get(request.id);
      this.#outbox.expectLease(request.ttlMs ?? (channel.holds && known ? known.ttlMs : MAX_DURATION_MS));
    }
    this.#outbox.request(channel, ref, request);
    this.#goOn();
  }

  remove(channel: StoreChannel, mustTell: boolean): void {
    this.#channels.delete(channel);
    if (mustTell) this.#outbox.end(channel);
    this.#goOn();
  }

  /** Writes a line if this client may be holding or waiting, so that the log has its present bell. */
  announce(): void {
    if (this.#channels.isEmpty) return;
    this.#outbox.want('write');
    this.#goOn();
  }

  rang(text: string): void {
    if (this.#channels.isEmpty) return;
    try {
      const { lines } = readRows(text.split('\n'));
      if (lines.length === 0) this.#outbox.want('read');
      else if (!this.#follow(lines)) this.#early.push(...lines);
    } catch {
      // A read meets the same fault, and has callers to report it to.
      this.#outbox.want('read');
    }
    this.#goOn();
  }

  /** Starts whatever is due. It waits for the end of the present task, so that calls made together share a line. */
  #goOn(): void {
    if (this.#isFlushPlanned) return;
    this.#isFlushPlanned = true;
    this.#session.connection.track(Promise.resolve().then(() => this.#flush()));
  }

  #flush(): void {
    this.#isFlushPlanned = false;
    this.#cancelTimer?.();
    if (this.#flights.size === 0 && this.#early.splice(0).length > 0) this.#outbox.want('read');
    let batch: Batch | undefined;
    // One exchange at a time keeps the client's calls in order. But a whole queue is waiting for a release.
    if (this.#flights.size > 0) {
      batch = this.#outbox.takeUrgent(({ request }) => foresight.handsOver(this.#replica, request));
    } else if (this.#outbox.isDue) batch = this.#outbox.take();
    else if (!this.#channels.isEmpty) this.#setTimer();
    else {
      this.#outbox.forgetLeases();
      this.#session.wentIdle(this);
    }
    if (batch) this.#session.connection.track(this.#fly(batch));
  }

  async #fly(batch: Batch): Promise<void> {
    const { bell, connection, clock } = this.#session;
    const serial = this.#session.nextNumber();
    const startedAtMs = clock.nowMs();
    const flight: Flight = { ...batch, asked: new Set(), rung: new Set(), startedAtMs, wasPlayed: false };
    this.#flights.set(serial, flight);
    try {
      const mayHold = batch.letters.some(
        ({ request }) => request && (isAcquire(request) || request.op === 'renew'),
      );
      const opening = mayHold && bell.ensure(connection.timeoutMs / 4);
      if (opening) await opening;
      if (batch.writes) this.#wroteAtMs = clock.nowMs();
      const nowMs = await this.#exchange(flight, serial);
      if (batch.writes && !flight.wasPlayed) this.#fail(batch.letters, OVERTAKEN);
      this.#answerLookers(batch, nowMs);
    } catch (error) {
      const failure = connection.failureOf(error);
      this.#fail([...batch.letters, ...batch.lookers], failure);
      this.#channels.failWaits(failure);
    }
    this.#flights.delete(serial);
    this.#goOn();
  }

  /** Returns the log's time. */
  async #exchange(flight: Flight, serial: number): Promise<number> {
    const { connection, clock } = this.#session;
    const exchange = this.#prepare(flight, serial);
    let page: Page;
    try {
      page = readPage(await connection.exchange(exchange));
    } catch (error) {
      if (!(error instanceof Postponed)) throw error;
      // This client may be one of the holders that must hear.
      this.#takePage(readPage(error.page), exchange.since);
      await sleep(clock, error.forMs);
      return this.#exchange(flight, serial);
    }
    this.#takePage(page, exchange.since);
    const nowMs = page.nowMs + this.#replica.leadMs;
    this.#offsetMs = nowMs - clock.nowMs();
    return nowMs;
  }

  #prepare(flight: Flight, serial: number): Exchange {
    const { name, bell } = this.#session;
    const { letters, writes, keepMs, asked, rung } = flight;
    const replica = this.#replica;
    const requests = letters.flatMap(({ request }) => request ?? []);
    const heirs = foresight.likelyHeirs(replica, requests);
    const mayGrant = writes && (heirs.length > 0 || !requests.some(isAcquire));
    const toAsk = [
      ...foresight.watchedSessions(replica),
      ...(mayGrant ? foresight.frontSessions(replica) : []),
    ];
    const hasBell = (session: string) => session !== name && replica.bellOf(session) !== undefined;
    for (const session of toAsk.filter(hasBell)) asked.add(session);
    const toRing = [...flight.rings, ...heirs, ...foresight.likelyOnlookers(replica, requests)];
    for (const session of toRing.filter(hasBell)) rung.add(session);
    const commands = letters.map(({ text }) => text);
    return {
      log: this.log,
      since: replica.position,
      entry: writes ? writeEntry(name, serial, bell.number, commands) : null,
      acquires: requests.some(isAcquire),
      ask: [...asked].map((session) => replica.bellOf(session) as string),
      // A session has seen its own last line, and perhaps no more.
      ring: [...rung].map((session) => ({
        bell: replica.bellOf(session) as string,
        since: replica.sessions.get(session)?.heardAt ?? 0,
      })),
      keepMs,
    };
  }

  #takePage(page: Page, since: number): void {
    // If the replica has moved meanwhile, the page may be older than it is.
    const isFresh = this.#replica.position === since;
    if (page.isWhole && isFresh) {
      this.#replica = new Replica(page.snapshot);
      this.#hasMissedNews = true;
    }
    const start = page.isWhole ? (page.snapshot?.position ?? 0) : since;
    if (this.#replica.position < start || !this.#follow(page.lines)) {
      this.#replica = new Replica();
      throw new Error('Some lines of the log are missing.');
    }
    if (this.#early.length > 0 && this.#follow(this.#early)) this.#early = [];
    // Only a line makes a death count.
    if (page.dead.some((bell) => !page.lines.at(-1)?.dead.includes(bell))) this.#outbox.want('write');
  }

  /** Plays the lines that continue the replica, and returns whether it has come as far as the last of them. */
  #follow(lines: Line[]): boolean {
    try {
      for (const line of lines) if (line.previous === this.#replica.position) this.#play(line);
    } catch (error) {
      this.#replica = new Replica();
      throw hasCode(error, 'invalid') ? error : damaged();
    }
    if (this.#replica.position < (lines.at(-1)?.position ?? 0)) return false;
    if (this.#hasMissedNews) this.#channels.catchUp(this.#replica);
    this.#hasMissedNews = false;
    return true;
  }

  #play(line: Line): void {
    const { name, bell } = this.#session;
    const replica = this.#replica;
    const { from, serial } = line.entry;
    const flight = from === name ? this.#flights.get(serial) : undefined;
    if (line.dead.length > 0 && line.dead.includes(replica.bellOf(name) ?? '')) {
      this.#hasMissedNews = true;
      if (line.dead.includes(bell.name ?? '')) bell.replace();
    }
    if (!flight) {
      for (const send of replica.apply(line)) this.#deliver(send);
      return;
    }

    const wasUnknown = replica.sessions.get(name)?.bell !== line.entry.bell;
    const before = { first: replica.state.queue.first, wasUnknown };
    const sends = replica.apply(line);
    flight.wasPlayed = true;
    this.#ownLine = { position: line.position, startedAtMs: flight.startedAtMs };
    for (const send of sends) this.#deliverOwn(send, flight);
    for (const session of foresight.concernedSessions(replica, name, before, sends)) {
      if (session !== name && !flight.rung.has(session) && replica.bellOf(session))
        this.#outbox.ring(session);
    }
    if (!replica.isAtMark) return;
    const [position, dropBefore] = [line.position, replica.keptFrom];
    this.#session.connection.compact(() => ({
      log: this.log,
      position,
      snapshot: replica.snapshot(),
      dropBefore,
    }));
  }

  /** Passes on what the key said in reply to a line of this client's. */
  #deliverOwn(send: Send, flight: Flight): void {
    const { message } = send;
    if (message.status === 'timeout' || message.status === 'queue_full') {
      const letter = flight.letters.find(
        ({ channel, ref }) => channel.socket === send.socket && ref === send.ref,
      );
      const isUntested = (session: string) => session !== this.#session.name && !flight.asked.has(session);
      // The holder that stood in the way may be dead. The client did not know of it, so it has not tested it.
      if (letter && !letter.isRepeat && foresight.watchedSessions(this.#replica).some(isUntested)) {
        this.#outbox.add({ ...letter, isRepeat: true });
        return;
      }
    }
    // Another process may have raised the TTL, and a lease must not count on more time than its log has.
    const outlastsLog = message.status === 'renewed' && message.validForMs > flight.keepMs;
    const safe = outlastsLog ? { ...send, message: { ...message, validForMs: flight.keepMs } } : send;
    this.#deliver(safe);
  }

  /** Passes on what the key said at the line that was just played. */
  #deliver(send: Send): void {
    const { position, startedAtMs } = this.#ownLine;
    this.#channels.deliver(send, this.#replica, position <= this.#replica.position ? startedAtMs : undefined);
  }

  #answerLookers({ lookers, writes }: Batch, storeNowMs: number): void {
    const { state, position } = this.#replica;
    const nowMs = Math.max(storeNowMs, position / 1000);
    const isOutOfDate = !writes && (state.deadlines.first?.atMs ?? Infinity) <= nowMs;
    for (const looker of lookers) {
      if (isOutOfDate) {
        this.#outbox.add(looker);
        this.#outbox.want('write');
      } else looker.channel.receive({ ref: looker.ref, message: { status: 'ok', ...report(state, nowMs) } });
    }
  }

  #fail(letters: Letter[], message: ChannelReply): void {
    for (const { channel, ref, request } of letters) {
      if (request) this.#channels.deliver({ socket: channel.socket, ref, message }, this.#replica);
    }
    // Nobody else will send these again, and a wait that was left in the queue would be granted to nobody.
    this.#outbox.putBack(letters.filter(({ request }) => !request));
  }

  /** A deadline passes only when somebody writes a line. Each client sees to its own waits, and the first to the rest. */
  #setTimer(): void {
    const ownDeadlineMs = this.#channels.firstDeadlineMs;
    if (ownDeadlineMs === undefined) return;
    const { name, bell, clock } = this.#session;
    const replica = this.#replica;
    const storeNowMs = clock.nowMs() + this.#offsetMs;
    const place = foresight.placeOf(replica, name);
    const deadlineMs = (place === 0 && replica.state.deadlines.first?.atMs) || ownDeadlineMs;
    const writeInMs = Math.min(
      deadlineMs - storeNowMs + 1,
      this.#wroteAtMs + foresight.HEARTBEAT_MS - clock.nowMs(),
    );

    let readInMs = Infinity;
    if (bell.number === 0) readInMs = foresight.pollPauseMs(replica, place, storeNowMs);
    else if (place === 0 && foresight.watchedSessions(replica).some((session) => session !== name)) {
      readInMs = foresight.GRACE_WATCH_MS;
    }
    this.#cancelTimer = clock.after(Math.min(readInMs, writeInMs), () => {
      this.#outbox.want(readInMs < writeInMs ? 'read' : 'write');
      this.#goOn();
    });
  }
}
