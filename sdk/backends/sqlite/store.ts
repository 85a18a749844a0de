/** One session's transactions: `look` and `readAhead`, which only read, and `write`, which steps keys and posts the news. */

import type { Send, World } from '../../../src/core/moves.ts';
import type { Command } from '../../../src/core/step.ts';
import type { Clock } from '../../../src/leasing/clock.ts';
import { KEEP_IDLE_KEY_MS, MAX_SILENCE_MS } from '../../../src/protocol/limits.ts';
import type { SqliteConnection } from './connection.ts';
import { advance } from './file-time.ts';
import { type Meta, readMeta, writeMeta } from './format.ts';
import type { Host } from './host.ts';
import { SqliteKeyTable } from './key-table.ts';
import { RecordTable } from './record-table.ts';
import { type Peer, SessionTable, sessionOf, socketPrefix } from './session-table.ts';

const HEARTBEAT_MS = MAX_SILENCE_MS / 6;
/** A session looks for dead peers this often, and less often among many, so that the total stays small. */
const SWEEP_MS = 90;
const SWEEP_MS_PER_PEER = 5;
/** Keeps each transaction short when many keys come due together. */
const DUE_KEYS_PER_WRITE = 200;

export interface KeyCommand {
  key: string;
  command: Command;
}

interface News {
  /** For this session's links, in order. */
  sends: Send[];
  /** Until some key is due. */
  dueInMs: number;
}

interface Written extends News {
  /** The file did not know this session, so earlier waits are not in it. */
  wasUnknown: boolean;
  mailed: string[];
  removed: string[];
}

export class SqliteStore {
  readonly #db: SqliteConnection;
  readonly #name: string;
  readonly #host: Host;
  readonly #clock: Clock;
  readonly #keys: SqliteKeyTable;
  readonly #sessions: SessionTable;
  /** Mail up to here has been delivered. The next write deletes it, so that reading it takes no write. */
  #readSerial = 0;
  #sweepAtMs = -Infinity;
  /** The file's time at this session's last heartbeat. */
  #heardMs = -Infinity;
  /** The sockets that wait for a reply which must be on the disk before they hear of it. */
  readonly #awaitingHold = new Set<Send['socket']>();

  constructor(db: SqliteConnection, name: string, host: Host, clock: Clock) {
    this.#db = db;
    this.#name = name;
    this.#host = host;
    this.#clock = clock;
    this.#keys = new SqliteKeyTable(db);
    this.#sessions = new SessionTable(db);
  }

  dropCache(): void {
    this.#keys.forget();
  }

  look(isWaiting: boolean): News & { needsWrite: boolean } {
    const { serial, ...news } = this.#db.transaction('DEFERRED', () => {
      const meta = this.#present();
      const { serial, now_ms: nowMs } = meta;
      const sends = this.#sessions.mailAfter(this.#name, this.#readSerial);
      // Its sender did not wait for the disk, so a write of ours must deliver this mail.
      if (sends.some(({ socket }) => this.#awaitingHold.has(socket)))
        return { serial: this.#readSerial, sends: [], dueInMs: Infinity, needsWrite: true };
      // A caller is waiting for this mail. The rest can be left to the next look.
      if (sends.length > 0) return { serial, sends, dueInMs: Infinity, needsWrite: false };
      const dueInMs = this.#dueInMs(meta);
      const needsWrite =
        dueInMs <= 0 || (isWaiting && (this.#owesHeartbeat(nowMs) || this.#sweep(nowMs).length > 0));
      return { serial, sends, dueInMs, needsWrite };
    });
    this.#readSerial = serial;
    return news;
  }

  /** Reads what others have changed in these keys, so that the next write need not. */
  readAhead(keys: Iterable<string>): void {
    this.#db.transaction('DEFERRED', () => {
      readMeta(this.#db);
      for (const key of keys) this.#keys.refresh(key);
    });
  }

  /** With `isLeaving`, the session's sockets close and its row goes. */
  write(batch: KeyCommand[], isLeaving = false): Written {
    const awaiting = this.#awaitingHold;
    const mustSync =
      awaiting.size > 0 || batch.some((each) => outlivesHost(each.command) || this.#endsOnce(each));
    if (!mustSync) return this.#commit(batch, isLeaving);

    const written = this.#db.synced(() => this.#commit(batch, isLeaving));
    if (written.wasUnknown) awaiting.clear();
    for (const { command } of batch) {
      if (command.type === 'socket-closed') awaiting.delete(command.socket);
      else if (command.type === 'request' && outlivesHost(command)) awaiting.add(command.from.socket);
    }
    for (const { socket, message } of written.sends) if (message.status !== 'queued') awaiting.delete(socket);
    return written;
  }

  #commit(batch: KeyCommand[], isLeaving: boolean): Written {
    const heardMs = this.#heardMs;
    let hasBegun = false;
    try {
      return this.#db.transaction('IMMEDIATE', () => {
        hasBegun = true;
        return this.#write(batch, isLeaving);
      });
    } catch (error) {
      if (hasBegun) this.#keys.forget();
      this.#heardMs = heardMs;
      throw error;
    }
  }

  #write(batch: KeyCommand[], isLeaving: boolean): Written {
    const meta = this.#present();
    const nowMs = meta.now_ms;
    const records = new RecordTable(this.#db, meta);
    const nextSerial = () => ++meta.serial;
    const sends = this.#sessions.mailAfter(this.#name, this.#readSerial);
    this.#sessions.discardMail(this.#name);
    const wasUnknown = this.#owesHeartbeat(nowMs) && !this.#beat(nowMs);

    // The next holder is waiting for a release, so other writes do the housekeeping.
    const tidiesUp = batch.length === 0 || !batch.every(isRelease);
    const removed = [...(tidiesUp ? this.#sweep(nowMs) : []), ...(isLeaving ? [this.#name] : [])];
    const commands = new Map<string, Command[]>();
    for (const name of removed) {
      this.#sessions.remove(name);
      for (const { key, socket } of this.#keys.sockets(socketPrefix(name))) {
        append(commands, key, { type: 'socket-closed', socket });
      }
    }
    for (const { key, command } of batch) append(commands, key, command);
    const due = tidiesUp ? this.#keys.due(nowMs, DUE_KEYS_PER_WRITE) : [];
    for (const key of due) append(commands, key, { type: 'tick' });
    if (tidiesUp) records.deleteEnded(DUE_KEYS_PER_WRITE);

    const peerNamed = remembering((name) => this.#sessions.find(name));
    const isLive = remembering((name) => name === this.#name || this.#isListening(peerNamed(name), nowMs));
    const world: World = { nowMs, isLive: ({ socket }) => isLive(sessionOf(socket)) };
    const mail = new Map<string, Send[]>();
    for (const [key, each] of commands) {
      for (const send of this.#keys.run(key, each, world, records, nextSerial)) {
        const to = sessionOf(send.socket);
        if (to === this.#name) sends.push(send);
        else append(mail, to, send);
      }
    }
    const mailed = [...mail.keys()].filter(peerNamed);
    for (const to of mailed) this.#sessions.post(to, nextSerial(), mail.get(to) as Send[]);
    writeMeta(this.#db, meta);
    return { sends, dueInMs: this.#dueInMs(meta), wasUnknown, mailed, removed };
  }

  /** Whether it reports the success of a `once`. That of a `singleflight` looks the same, and need not wait for the disk. */
  #endsOnce({ key, command }: KeyCommand): boolean {
    if (command.type !== 'request' || command.request.op !== 'release' || !command.request.done) return false;
    return this.#db.transaction(
      'DEFERRED',
      () => !!new RecordTable(this.#db, readMeta(this.#db)).get(key)?.once,
    );
  }

  #dueInMs(meta: Meta): number {
    return Math.min(this.#keys.nextDueMs(), new RecordTable(this.#db, meta).nextDueMs()) - meta.now_ms;
  }

  #present(): Meta {
    const meta = readMeta(this.#db);
    advance(meta, this.#host, this.#clock);
    return meta;
  }

  #owesHeartbeat(nowMs: number): boolean {
    return nowMs - this.#heardMs >= HEARTBEAT_MS;
  }

  /** Gives whether the file knew this session. */
  #beat(nowMs: number): boolean {
    const wasKnown = this.#sessions.find(this.#name) !== undefined;
    this.#sessions.put({ name: this.#name, thread: this.#host.self, heardMs: nowMs });
    this.#heardMs = nowMs;
    return wasKnown;
  }

  #isListening(peer: Peer | undefined, nowMs: number): boolean {
    return peer !== undefined && nowMs - peer.heardMs < MAX_SILENCE_MS && !this.#host.hasEnded(peer.thread);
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

/** Other leases end with their holders in a power cut. A detach shows here as a socket that closes with no release. */
function outlivesHost(command: Command): boolean {
  if (command.type !== 'request') return command.type === 'socket-closed';
  const { request } = command;
  if (['acquire-once', 'forget', 'set-limit'].includes(request.op)) return true;
  return 'minHoldMs' in request && Boolean(request.minHoldMs);
}

function isRelease({ command }: KeyCommand): boolean {
  return command.type === 'request' && command.request.op === 'release';
}

function remembering<T>(find: (name: string) => T): (name: string) => T {
  const found = new Map<string, T>();
  return (name) => (found.has(name) ? found : found.set(name, find(name))).get(name) as T;
}

function append<T>(lists: Map<string, T[]>, name: string, item: T): void {
  const list = lists.get(name);
  if (list) list.push(item);
  else lists.set(name, [item]);
}
