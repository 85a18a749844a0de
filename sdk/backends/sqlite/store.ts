/** One session's two transactions: `look`, which only reads, and `write`, which steps keys and posts the news. */
import { KEEP_IDLE_KEY_MS, MAX_SILENCE_MS } from '../../../src/core/limits.ts';
import type { Command } from '../../../src/core/step.ts';
import type { Send, World } from '../../../src/core/turn.ts';
import type { Clock } from '../../../src/leasing/runtime.ts';
import type { Connection } from './connection.ts';
import { advance } from './file-time.ts';
import { type Meta, readMeta, writeMeta } from './format.ts';
import type { Host } from './host.ts';
import { KeyTable } from './key-table.ts';
import { type Peer, SessionTable, sessionOf, socketPrefix } from './session-table.ts';

const HEARTBEAT_MS = MAX_SILENCE_MS / 6;
/** A session looks for dead peers this often, and less often among many, so that the total stays small. */
const SWEEP_MS = 90;
const SWEEP_MS_PER_PEER = 5;
/** Keeps each transaction short when many keys come due together. */
const DUE_KEYS_PER_WRITE = 200;

export interface Order {
  key: string;
  command: Command;
}

export interface News {
  /** For this session's lines, in order. */
  sends: Send[];
  /** Until some key is due. */
  dueInMs: number;
}

export interface Written extends News {
  /** The file did not know this session, so earlier waits are not in it. */
  wasUnknown: boolean;
  mailed: string[];
  removed: string[];
}

export class Store {
  readonly #db: Connection;
  readonly #name: string;
  readonly #host: Host;
  readonly #clock: Clock;
  readonly #keys: KeyTable;
  readonly #sessions: SessionTable;
  /** Mail up to here has been delivered. The next write deletes it, so that reading it takes no write. */
  #readSerial = 0;
  #sweepAtMs = -Infinity;

  constructor(db: Connection, name: string, host: Host, clock: Clock) {
    this.#db = db;
    this.#name = name;
    this.#host = host;
    this.#clock = clock;
    this.#keys = new KeyTable(db);
    this.#sessions = new SessionTable(db);
  }

  dropCache(): void {
    this.#keys.forget();
  }

  look(isWaiting: boolean): News & { needsWrite: boolean } {
    const { serial, ...news } = this.#db.transaction('DEFERRED', () => {
      const { serial, now_ms: nowMs } = this.#present();
      const sends = this.#sessions.mailAfter(this.#name, this.#readSerial);
      const dueInMs = this.#keys.nextDueMs() - nowMs;
      const owesHeartbeat = isWaiting && isOverdue(this.#sessions.find(this.#name), nowMs);
      const needsWrite = dueInMs <= 0 || owesHeartbeat || (isWaiting && this.#sweep(nowMs).length > 0);
      return { serial, sends, dueInMs, needsWrite };
    });
    this.#readSerial = serial;
    return news;
  }

  /** With `isLeaving`, the session's sockets close and its row goes. */
  write(orders: Order[], isLeaving = false): Written {
    let hasBegun = false;
    try {
      return this.#db.transaction('IMMEDIATE', () => {
        hasBegun = true;
        return this.#write(orders, isLeaving);
      });
    } catch (error) {
      if (hasBegun) this.#keys.forget();
      throw error;
    }
  }

  #write(orders: Order[], isLeaving: boolean): Written {
    const meta = this.#present();
    const nowMs = meta.now_ms;
    const nextSerial = () => ++meta.serial;
    const sends = this.#sessions.mailAfter(this.#name, this.#readSerial);
    this.#sessions.discardMail(this.#name);
    const self = this.#sessions.find(this.#name);
    if (isOverdue(self, nowMs))
      this.#sessions.put({ name: this.#name, thread: this.#host.self, heardMs: nowMs });

    const removed = [...this.#sweep(nowMs), ...(isLeaving ? [this.#name] : [])];
    const commands = new Map<string, Command[]>();
    for (const name of removed) {
      this.#sessions.remove(name);
      for (const { key, socket } of this.#keys.sockets(socketPrefix(name))) {
        append(commands, key, { type: 'socket-closed', socket });
      }
    }
    for (const { key, command } of orders) append(commands, key, command);
    for (const key of this.#keys.due(nowMs, DUE_KEYS_PER_WRITE)) append(commands, key, { type: 'tick' });

    const world = this.#worldAt(nowMs);
    const mail = new Map<string, Send[]>();
    for (const [key, each] of commands) {
      for (const send of this.#keys.run(key, each, world, nextSerial)) {
        const to = sessionOf(send.socket);
        if (to === this.#name) sends.push(send);
        else append(mail, to, send);
      }
    }
    const mailed = [...mail.keys()].filter((to) => this.#sessions.find(to));
    for (const to of mailed) this.#sessions.post(to, nextSerial(), mail.get(to) as Send[]);
    writeMeta(this.#db, meta);
    return { sends, dueInMs: this.#keys.nextDueMs() - nowMs, wasUnknown: !self, mailed, removed };
  }

  #present(): Meta {
    const meta = readMeta(this.#db);
    advance(meta, this.#host, this.#clock);
    return meta;
  }

  #worldAt(nowMs: number): World {
    const verdicts = new Map([[this.#name, true]]);
    const judge = (peer: Peer | undefined) =>
      peer !== undefined && nowMs - peer.heardMs < MAX_SILENCE_MS && !this.#host.hasEnded(peer.thread);
    return {
      nowMs,
      isLive: ({ socket }) => {
        const name = sessionOf(socket);
        if (!verdicts.has(name)) verdicts.set(name, judge(this.#sessions.find(name)));
        return verdicts.get(name) as boolean;
      },
    };
  }

  /** The sessions to remove: the dead, and those long silent that have nothing to lose by it. */
  #sweep(nowMs: number): string[] {
    if (this.#clock.nowMs() < this.#sweepAtMs) return [];
    const peers = this.#sessions.all().filter(({ name }) => name !== this.#name);
    const isIdle = ({ name, heardMs }: Peer) =>
      nowMs - heardMs > KEEP_IDLE_KEY_MS && this.#keys.sockets(socketPrefix(name)).length === 0;
    const gone = peers.filter((peer) => this.#host.hasEnded(peer.thread) || isIdle(peer));
    // A sweep that finds someone stays due, for the write that follows or is tried again.
    if (gone.length === 0)
      this.#sweepAtMs = this.#clock.nowMs() + Math.max(SWEEP_MS, SWEEP_MS_PER_PEER * peers.length);
    return gone.map(({ name }) => name);
  }
}

function isOverdue(self: Peer | undefined, nowMs: number): boolean {
  return !self || nowMs - self.heardMs >= HEARTBEAT_MS;
}

function append<T>(lists: Map<string, T[]>, name: string, item: T): void {
  const list = lists.get(name);
  if (list) list.push(item);
  else lists.set(name, [item]);
}
