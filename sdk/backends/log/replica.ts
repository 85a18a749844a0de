import { KeyState } from '../../../src/core/key-state.ts';
import type { Send, World } from '../../../src/core/moves.ts';
import { step } from '../../../src/core/step.ts';
import { MAX_SILENCE_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import {
  type Completion,
  damaged,
  type LoggedCommand,
  type Presence,
  type Rows,
  type SavedState,
  type Snapshot,
  type StoredEntry,
  sessionOf,
  socketName,
  wakeUpName,
  writeSnapshot,
} from './format.ts';
import { RecentEnds } from './recent-ends.ts';

/** A snapshot is due once the entries since the last outweigh it, so its cost for each command is constant. */
const BYTES_PER_CLAIM = 256;
const MIN_BYTES_BETWEEN_MARKS = 8192;
/** The entries since this many marks ago are kept, so that a waiter is seldom so far behind as to need a snapshot. */
const KEPT_MARKS = 4;
const KEPT_COMPLETIONS = 8;
const KEPT_COMPLETION_BYTES = 65_536;

/** A driver may send a command again when it reconnects, and a second copy of these could undo what came between. */
const UNREPEATABLE: KeyRequest['op'][] = ['force-release', 'forget', 'set-limit'];

class LoggedState extends KeyState {
  override readonly endedIds: RecentEnds;

  constructor(saved?: SavedState) {
    super(saved);
    this.endedIds = new RecentEnds(saved?.ends);
  }
}

function onlyFrees(command: LoggedCommand): boolean {
  return command.length === 1 || command[2].op === 'release';
}

/**
 * A key's state at one position of its log. It has no clock and does no I/O, and a snapshot loses nothing that
 * the rules use. So all replicas of a log agree, wherever each began.
 */
export class Replica {
  position: number;
  /** The newest format of any entry so far. */
  format: number;
  /** How far the log's time was ahead of the server's clock at the last entry. The rules do not use it. */
  leadMs = 0;
  /** The key's name, if the log has told it. The rules do not use it. */
  key: string | undefined;
  readonly state: LoggedState;
  sessions: Map<string, Presence>;
  /** The latest few, for a waiter whose `done` went into a snapshot before it had read the entry. */
  readonly completions: Completion[];
  /** The latest positions at which a snapshot was due, oldest first. */
  readonly #marks: number[];
  #bytesSinceMark = 0;

  constructor(snapshot?: Snapshot) {
    const saved = snapshot?.saved;
    this.position = snapshot?.position ?? 0;
    this.key = saved?.key;
    this.format = saved?.format ?? 1;
    this.state = new LoggedState(saved);
    this.sessions = new Map(saved?.sessions);
    this.completions = saved?.completions ?? [];
    this.#marks = saved?.marks ?? [];
  }

  /** Replays a whole log. */
  static of({ snapshot, entries }: Rows): Replica {
    const replica = new Replica(snapshot);
    for (const stored of entries) {
      if (stored.previous !== replica.position) throw damaged();
      replica.apply(stored);
    }
    return replica;
  }

  get isAtMark(): boolean {
    return this.#marks.at(-1) === this.position;
  }

  /** The position before which entries may be deleted, once there is a snapshot of this replica. */
  get keptFrom(): number {
    return this.#marks.at(-KEPT_MARKS) ?? 0;
  }

  /** Plays the entry that follows `position`, and returns what the key says to everyone. */
  apply({ position, dead, entry, bytes, leadMs }: StoredEntry): Send[] {
    // This waits for the entry after a mark, since the mark's author may still have to notify those who just left.
    if (this.isAtMark) this.sessions = new Map(this.#presentSessions());
    this.position = position;
    this.format = Math.max(this.format, entry.format);
    this.leadMs = leadMs;
    this.key ??= entry.key;
    this.sessions.set(entry.from, { heardAt: position, bell: entry.bell });
    // A wake-up connection that its session has since replaced or given up says nothing about that session.
    const isDead = (session: string) => dead.length > 0 && dead.includes(this.wakeUpOf(session) ?? '');
    const world: World = {
      nowMs: position / 1000,
      isLive: ({ socket }) => {
        const session = sessionOf(socket as string);
        const { heardAt } = this.sessions.get(session) as Presence;
        return position - heardAt < MAX_SILENCE_MS * 1000 && !isDead(session);
      },
    };

    const sends: Send[] = [];
    for (const socket of dead.length > 0 ? this.#sockets().sort() : []) {
      if (isDead(sessionOf(socket)))
        sends.push(...step(this.state, { type: 'socket-closed', socket }, world).sends);
    }
    // An older client writes before it finds that it cannot read the log. It is then refused, so it must gain nothing.
    const commands = (entry.reads ?? 1) < this.format ? entry.run.filter(onlyFrees) : entry.run;
    if (commands.length === 0) sends.push(...step(this.state, { type: 'tick' }, world).sends);
    for (const command of commands) {
      const said = this.#run(entry.from, command, world);
      // A waiter for `once` asks again instead, and is answered from the record.
      if (!this.state.records?.once?.success) this.#noteCompletion(said);
      sends.push(...said);
    }
    this.state.endedIds.endEntry();
    this.#markIfDue(bytes);
    return sends;
  }

  /** Returns nothing for a session that polls. */
  wakeUpOf(session: string): string | undefined {
    const count = this.sessions.get(session)?.bell;
    return count ? wakeUpName(session, count) : undefined;
  }

  snapshot(): string {
    const { state, position, completions } = this;
    const saved: SavedState = {
      format: this.format,
      lastFence: state.lastFence,
      usedAtMs: state.usedAtMs,
      holders: [...state.holders.values()],
      waiters: [...state.waiters()],
      records: state.records,
      ends: state.endedIds.save(),
      sessions: this.#presentSessions(),
      completions,
      marks: this.#marks,
      key: this.key,
    };
    return writeSnapshot({ position, saved });
  }

  #run(session: string, command: LoggedCommand, world: World): Send[] {
    const socket = socketName(session, command[0]);
    if (command.length === 1) return step(this.state, { type: 'socket-closed', socket }, world).sends;
    const [, ref, request] = command;
    if (UNREPEATABLE.includes(request.op)) {
      const once = `${socket}:${ref}`;
      if (this.state.endedIds.get(once)) return step(this.state, { type: 'tick' }, world).sends;
      this.state.endedIds.add(once, 'forced');
    }
    return step(this.state, { type: 'request', from: { socket, ref }, request }, world).sends;
  }

  #noteCompletion(sends: Send[]): void {
    let completion: Completion | undefined;
    for (const { socket, message } of sends) {
      if (message.status !== 'done') continue;
      completion ??= { sockets: [], value: message.value };
      completion.sockets.push(socket as string);
    }
    if (!completion) return;
    const kept = this.completions;
    if (kept.push(completion) > KEPT_COMPLETIONS) kept.shift();
    while (kept.length > 1 && JSON.stringify(kept).length > KEPT_COMPLETION_BYTES) kept.shift();
  }

  #markIfDue(bytes: number): void {
    const claims = this.state.holders.size + this.state.waiting;
    this.#bytesSinceMark += bytes;
    if (this.#bytesSinceMark < Math.max(MIN_BYTES_BETWEEN_MARKS, BYTES_PER_CLAIM * claims)) return;
    this.#bytesSinceMark = 0;
    if (this.#marks.push(this.position) > KEPT_MARKS) this.#marks.shift();
  }

  /** The rules look up only sessions that hold or wait, and a session writes an entry before it does either. */
  #presentSessions(): SavedState['sessions'] {
    const present = new Set(this.#sockets().map(sessionOf));
    return [...this.sessions].filter(([session]) => present.has(session));
  }

  #sockets(): string[] {
    const sockets: string[] = [];
    for (const { socket } of this.state.holders.values()) if (socket !== null) sockets.push(socket);
    for (const { to } of this.state.waiters()) if (to.socket !== null) sockets.push(to.socket);
    return sockets;
  }
}
