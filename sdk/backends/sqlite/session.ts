/**
 * One thread's use of one database, shared by all of its clients: one connection, one watcher, one timer.
 *
 * The commands of a tick go into one write. Between writes the session only reads, when it is woken
 * or its timer fires, and it writes unasked only if that shows a key due, a peer dead or a heartbeat owed.
 */

import type { Send } from '../../../src/core/moves.ts';
import type { Command } from '../../../src/core/step.ts';
import { sleep, Timer } from '../../../src/leasing/clock.ts';
import { CLOSED, type Link, type LinkEvents } from '../../../src/leasing/connector.ts';
import { backOffMs, newId, type Runtime } from '../../../src/leasing/runtime.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import type { Failure, KeyRequest } from '../../../src/protocol/messages.ts';
import { LocalLink } from '../local-link.ts';
import { failureOf, isBusy } from './faults.ts';
import type { Host } from './host.ts';
import { PATIENCE_MS, SqliteOutbox } from './outbox.ts';
import { socketPrefix } from './session-table.ts';
import type { OpenDatabase, SqliteSource } from './source.ts';
import { SqliteStore } from './store.ts';
import type { WakeUpFiles } from './wake-up-files.ts';

/** The longest pause between looks. `unwatched` is for a waiter that could not get a watcher. */
const LOOK_MS = { unwatched: 10, waiting: 100, holding: 1000, idle: 60_000 };
const LONGEST_BUSY_PAUSE_MS = 16;
const LONGEST_FAULT_PAUSE_MS = 1000;

interface OpenFile extends OpenDatabase {
  store: SqliteStore;
  wakeUps: WakeUpFiles | undefined;
}

class SessionLink extends LocalLink {
  readonly key: string;
  protected readonly submit: (request: KeyRequest, ref: number) => void;
  readonly close: (settled: boolean) => void;

  constructor(key: string, events: LinkEvents, submit: SessionLink['submit'], close: SessionLink['close']) {
    super(events);
    this.key = key;
    this.submit = submit;
    this.close = close;
  }
}

export class SqliteSession {
  readonly #source: SqliteSource;
  readonly #runtime: Runtime;
  readonly #host: Host;
  readonly #name: string;
  readonly #outbox: SqliteOutbox;
  readonly #timer: Timer;
  readonly #links = new Map<string, SessionLink>();
  /** The sockets that were told `queued`, and have had no final reply. */
  readonly #queued = new Set<string>();
  #file: OpenFile | undefined;
  #lastLink = 0;
  #failures = 0;
  #isTurnComing = false;
  #isClosed = false;
  #watch: { stop: Cancel | undefined } | undefined;

  constructor(source: SqliteSource, runtime: Runtime, host: Host) {
    this.#source = source;
    this.#runtime = runtime;
    this.#host = host;
    this.#name = newId(runtime);
    this.#outbox = new SqliteOutbox(runtime.clock);
    this.#timer = new Timer(runtime.clock, () => this.#turn());
  }

  openLink(key: string, events: LinkEvents): Link {
    const socket = socketPrefix(this.#name) + ++this.#lastLink;
    const link: SessionLink = new SessionLink(
      key,
      events,
      (request, ref) => {
        if (this.#links.has(socket)) this.#submit(key, { type: 'request', from: { socket, ref }, request });
        else link.answerAll(CLOSED);
      },
      (settled) => {
        link.answerAll(CLOSED);
        this.#queued.delete(socket);
        if (this.#links.delete(socket) && !settled) this.#submit(key, { type: 'socket-closed', socket });
      },
    );
    if (!this.#isClosed) this.#links.set(socket, link);
    return link;
  }

  /** Whether the database takes a write, or is only busy. */
  probe(): boolean {
    return !this.#isClosed && this.#turn(true);
  }

  async close(): Promise<void> {
    for (const link of [...this.#links.values()]) link.close(true);
    this.#isClosed = true;
    this.#timer.cancel();
    const { clock } = this.#runtime;
    const giveUpAtMs = clock.nowMs() + PATIENCE_MS;
    for (let tries = 0; this.#file && clock.nowMs() < giveUpAtMs; tries++) {
      try {
        this.#write(this.#file);
        break;
      } catch (error) {
        if (!isBusy(error)) break;
        await sleep(clock, backOffMs(this.#runtime, tries, 1, LONGEST_BUSY_PAUSE_MS));
      }
    }
    this.#closeFile();
  }

  #submit(key: string, command: Command): void {
    this.#outbox.add(key, command);
    this.#turnSoon();
  }

  #turnSoon(): void {
    if (this.#isTurnComing) return;
    this.#isTurnComing = true;
    this.#host.soon(() => {
      this.#isTurnComing = false;
      this.#turn();
    });
  }

  /** Never throws. Gives false if the database failed. */
  #turn(mustWrite = false): boolean {
    if (this.#isClosed) return false;
    try {
      if (this.#file?.hasMoved()) this.#closeFile();
      // An idle session must not bring a deleted file back.
      if (!this.#file && this.#links.size === 0 && this.#outbox.isEmpty && !mustWrite) return true;
      const file = this.#open();
      let dueInMs: number | undefined;
      // While a write is held up, there may still be mail to read.
      if (this.#outbox.isEmpty || this.#failures > 0) {
        const news = file.store.look(this.#queued.size > 0);
        this.#deliver(news.sends);
        if (news.sends.length > 0) this.#host.nextTurn(() => this.#readAhead(news.sends));
        if (this.#outbox.isEmpty && !news.needsWrite && !mustWrite) dueInMs = news.dueInMs;
      }
      this.#plan(file, dueInMs ?? this.#write(file));
      this.#failures = 0;
      return true;
    } catch (error) {
      this.#recover(error);
      return isBusy(error);
    }
  }

  #open(): OpenFile {
    if (!this.#file) {
      const opened = this.#source.open();
      const store = new SqliteStore(opened.db, this.#name, this.#host, this.#runtime.clock);
      this.#file = {
        ...opened,
        store,
        wakeUps: opened.path ? this.#host.wakeUpFiles(opened.path) : undefined,
      };
    }
    return this.#file;
  }

  /** Gives the time until some key is due. */
  #write({ store, wakeUps }: OpenFile): number {
    const { sends, dueInMs, wasUnknown, mailed, removed } = store.write(this.#outbox.batch(), this.#isClosed);
    this.#outbox.clear();
    for (const name of mailed) wakeUps?.notify(name);
    for (const name of removed) wakeUps?.remove(name);
    if (wasUnknown) {
      // Another process took this one for dead, and deleted its row and the means to wake it.
      // A `timeout` makes each waiter that has time left ask again.
      this.#stopWatching();
      this.#endWaits({ status: 'timeout', message: `${this.#source.name} lost this wait. Ask again.` });
    }
    this.#deliver(sends);
    return dueInMs;
  }

  #deliver(sends: Send[]): void {
    for (const send of sends) {
      const socket = send.socket as string;
      const link = this.#links.get(socket);
      link?.receive(send);
      if (!link?.awaitsReply) this.#queued.delete(socket);
      else if (send.message.status === 'queued') this.#queued.add(socket);
    }
  }

  /** The queue has moved on during a wait. A new holder catches up while it works, since others wait for its release. */
  #readAhead(sends: Send[]): void {
    const keys = new Set(sends.flatMap(({ socket }) => this.#links.get(socket as string)?.key ?? []));
    try {
      if (keys.size > 0) this.#file?.store.readAhead(keys);
    } catch {
      // The next write reads the same rows, and has a caller to report to.
    }
  }

  #plan({ store, wakeUps }: OpenFile, dueInMs: number): void {
    if (this.#links.size === 0) {
      this.#stopWatching();
      store.dropCache();
      if (dueInMs < Infinity) this.#timer.runWithin(dueInMs <= 0 ? 0 : Math.max(dueInMs, LOOK_MS.idle));
      return;
    }
    if (!this.#watch) {
      this.#watch = { stop: wakeUps?.listen(this.#name, () => this.#turnSoon()) };
      // Another process may have tried to wake this one before it was listening.
      this.#turnSoon();
    }
    const waitingMs = this.#watch.stop ? LOOK_MS.waiting : LOOK_MS.unwatched;
    this.#timer.runWithin(Math.min(dueInMs, this.#queued.size > 0 ? waitingMs : LOOK_MS.holding));
  }

  #recover(error: unknown): void {
    const { name } = this.#source;
    let longestPauseMs = LONGEST_BUSY_PAUSE_MS;
    if (isBusy(error)) this.#deliver(this.#outbox.giveUpOnBusy(name));
    else {
      const failure = failureOf(name, error);
      this.#deliver(this.#outbox.giveUpOnAll(failure));
      this.#endWaits(failure);
      // Nothing more is written to such a file, not even on closing, until a call finds it sound.
      if (failure.status === 'invalid') this.#closeFile();
      if (this.#outbox.isEmpty) return;
      longestPauseMs = LONGEST_FAULT_PAUSE_MS;
    }
    this.#timer.runWithin(backOffMs(this.#runtime, this.#failures++, 1, longestPauseMs));
  }

  #endWaits(failure: Failure): void {
    for (const socket of this.#queued) this.#links.get(socket)?.answerAll(failure);
    this.#queued.clear();
  }

  #stopWatching(): void {
    this.#watch?.stop?.();
    this.#watch = undefined;
  }

  #closeFile(): void {
    this.#stopWatching();
    this.#file?.close();
    this.#file = undefined;
  }
}
