import { type Address, KeyState, type StoredKey } from '../../core/key-state.ts';
import type { Effects, Send } from '../../core/moves.ts';
import { type Command, step } from '../../core/step.ts';
import { newId } from '../../leasing/runtime.ts';
import { type Cancel, onAbort } from '../../leasing/signal.ts';
import { type FrameData, readFrame } from '../../protocol/frames.ts';
import { DEFAULT_WAIT_MS, MAX_IDS_PER_SOCKET } from '../../protocol/limits.ts';
import { type Failure, isAcquire, isFailure, type KeyRequest, type Reply } from '../../protocol/messages.ts';
import { jumpsQueue, NO_HEAD_START, type SocketRights, TOKEN_EXPIRED } from '../token.ts';
import { admit, SECRET_REMOVED } from './admission.ts';
import { alarmFor } from './alarm.ts';
import { type HolderTable, UnknownFormat } from './holder-table.ts';
import {
  ATTACHMENT_FORMAT,
  type Attachment,
  closeWith,
  KeySockets,
  type ServerSocket,
  type SocketHost,
  sendFrame,
} from './key-sockets.ts';
import { RateTimer } from './rate-timer.ts';
import { Recalls, recallFor } from './recalls.ts';
import { StatusFeed } from './status-feed.ts';

/** Where a key's holders are kept. */
export interface KeyStorage extends Pick<HolderTable, 'isEmpty' | 'write'> {
  readonly stored: Partial<StoredKey>;
}

/** Everything that the object gets from the platform, so that a simulation can stand in for it. */
export interface KeyHost {
  nowMs(): number;
  /** A timer in memory, which keeps the object awake. */
  after(ms: number, run: () => void): Cancel;
  /** Hears that the current event's request is parked. It returns what runs the rest of that event later. */
  parked?(): (resume: () => void) => void;
  randomBytes(length: number): Uint8Array;
  /** Reads the key's storage afresh. */
  openStorage(): KeyStorage;
  sockets: SocketHost;
  setAlarm(atMs: number): void;
  /** Set by a host that steps each key at its exact `wakeAtMs` by itself. */
  readonly wakesOnTime?: boolean;
  /** Deletes all storage, the alarm too. */
  erase(): void;
  log(line: Record<string, unknown>): void;
  watcher?: KeyWatcher;
  /** Names each secret that the deployment has now. */
  secretIds?: string[];
}

/** Hears what happens on the key, and decides nothing. */
export interface KeyWatcher {
  /** Gives when it wants the next step by, or `Infinity`. */
  stepped(state: KeyState, effects: Effects, nowMs: number): number;
  refused(failure: Failure): void;
}

interface Loaded {
  state: KeyState;
  table: KeyStorage;
  sockets: KeySockets;
}

export const HUNG_UP: Failure = { status: 'timeout', message: 'The caller hung up.' };

const RECOVER_AFTER_MS = 1000;
/** An alarm that is later than this is taken to be lost. */
const LATEST_ALARM_MS = 120_000;

/**
 * One key of the service. Each event steps the rules, stores, then sends, with no `await` between, so no
 * other event can come in. The platform holds every message back until the writes before it are durable.
 */
export class KeyServer {
  readonly #host: KeyHost;
  readonly #calls = new Map<number, { resolve(reply: Reply): void; untilMs?: number }>();
  readonly #feed: StatusFeed;
  readonly #recalls: Recalls;
  #rateTimer: RateTimer | undefined;
  #lastCall = 0;
  #alarmAtMs: number | null;
  #loaded: Loaded | undefined;

  constructor(host: KeyHost, alarmAtMs: number | null) {
    this.#host = host;
    this.#feed = new StatusFeed(host, () => this.tick());
    this.#recalls = new Recalls(host);
    this.#alarmAtMs = alarmAtMs;
  }

  /** Answers a request that came over HTTP, and that the router has checked. `untilMs` is its token's expiry. */
  call(request: KeyRequest, signal?: AbortSignal, untilMs?: number): Promise<Reply> {
    const ref = ++this.#lastCall;
    return new Promise((resolve) => {
      this.#calls.set(ref, { resolve, untilMs });
      this.#guard(() => this.#request({ socket: null, ref }, request, untilMs));
      if (!isAcquire(request) || !this.#calls.has(ref)) return;
      onAbort(signal, () => {
        if (!this.#calls.delete(ref)) return;
        this.#guard(() => this.#step({ type: 'hung-up', ref, id: request.id }));
        resolve(HUNG_UP);
      });
    });
  }

  opened(socket: ServerSocket, key: string, rights: SocketRights = {}, secretId?: string): void {
    const nowMs = this.#host.nowMs();
    const attachment: Attachment = {
      format: ATTACHMENT_FORMAT,
      ...admit(secretId, this.#host.secretIds ?? [], nowMs),
      name: newId(this.#host),
      key,
      heardAtMs: nowMs,
      ...rights,
      waiters: [],
    };
    socket.serializeAttachment(attachment);
  }

  /** Makes a socket that has just opened a watch. */
  watch(socket: ServerSocket): void {
    const failure = this.#guard(() => {
      const nowMs = this.#host.nowMs();
      this.#step({ type: 'tick' }, nowMs);
      const loaded = this.#load();
      this.#feed.add(loaded.sockets.attachmentOf(socket).name, loaded, nowMs);
      // The first step knew nothing of this watch, and may have left a lease's end without an alarm.
      this.#step({ type: 'tick' }, nowMs);
    });
    if (failure) closeWith(socket, failure);
  }

  received(socket: ServerSocket, data: FrameData): void {
    let ref: unknown;
    const failure = this.#guard(() => {
      const attachment =
        this.#loaded?.sockets.attachmentOf(socket) ?? (socket.deserializeAttachment() as Attachment);
      const { name, key, untilMs } = attachment;
      const frame = readFrame(data, key, () => newId(this.#host));
      ref = frame.ref;
      const nowMs = this.#host.nowMs();
      const { sockets } = this.#load();
      if (!sockets.heard(socket, nowMs)) return;
      const from = { socket: name, ref: frame.ref };
      if (sockets.hasLostSecret(name, nowMs)) this.#send({ ...from, message: SECRET_REMOVED }, nowMs);
      else if ('refusal' in frame) this.#send({ ...from, message: frame.refusal }, nowMs);
      else if (jumpsQueue(attachment, frame.request)) this.#send({ ...from, message: NO_HEAD_START }, nowMs);
      else this.#request({ socket: name, ref: frame.ref }, frame.request, untilMs);
    });
    if (failure) sendFrame(socket, { ref, ...failure });
  }

  closed(socket: ServerSocket): void {
    this.#guard(() => this.#step({ type: 'socket-closed', socket: this.#load().sockets.remove(socket) }));
  }

  /** Lets go of a socket on which nothing holds, waits or watches, and returns whether it did. */
  forgetIfUnused(socket: ServerSocket): boolean {
    if (!this.#loaded || this.#recalls.hasParked) return false;
    const { state, sockets } = this.#loaded;
    const { name } = sockets.attachmentOf(socket);
    if (state.hasSocket(name) || sockets.watches.has(name)) return false;
    sockets.remove(socket);
    return true;
  }

  /** Whether it knows nothing but what is stored, so that a new server could take its place unnoticed. */
  get isAtRest(): boolean {
    if (this.#calls.size > 0 || !this.#recalls.isIdle) return false;
    return !this.#loaded?.sockets.hasWaitersOrWatches;
  }

  get watches(): number {
    return this.#loaded?.sockets.watches.size ?? 0;
  }

  /** Ends every wait over HTTP, for when the state that they live in is dropped. */
  failCalls(failure: Failure): void {
    for (const { resolve } of this.#calls.values()) resolve(failure);
    this.#calls.clear();
  }

  /** May come late, or twice. */
  alarm(): void {
    this.#alarmAtMs = null;
    this.#guard(() => this.#step({ type: 'tick' }, this.#host.nowMs(), 'may erase'));
  }

  /** A step with no request, for the watcher's sake. */
  tick(): void {
    this.#guard(() => this.#step({ type: 'tick' }));
  }

  /** Serves a request, unless a keeper must be heard first. */
  #request(from: Address, request: KeyRequest, untilMs = Infinity): void {
    const nowMs = this.#host.nowMs();
    const recall = untilMs > nowMs && recallFor(this.#load().state, request, nowMs);
    if (!recall || this.#recalls.isIgnoredBy(recall.id)) {
      this.#serve(from, request, untilMs);
      return;
    }
    const resume = this.#host.parked?.() ?? ((run) => run());
    const serve = () => {
      if (this.#isLive(from, this.#host.nowMs())) this.#serve(from, request, untilMs);
    };
    this.#recalls.park(recall, () => resume(() => this.#guard(serve)));
    this.#send(
      { socket: recall.socket, message: { status: 'recall', id: recall.id, stop: recall.stop } },
      nowMs,
    );
  }

  /**
   * A wait is cut to end with its token. The rules end what is overdue before they admit or tell anyone, and a
   * deadline outlives hibernation, so no grant and no `done` can follow the expiry.
   */
  #serve(from: Address, request: KeyRequest, untilMs: number): void {
    const nowMs = this.#host.nowMs();
    const leftMs = untilMs - nowMs;
    const outlasts = isAcquire(request) && (request.waitMs ?? DEFAULT_WAIT_MS) > leftMs;
    if (leftMs <= 0) this.#send({ ...from, message: TOKEN_EXPIRED }, nowMs);
    else
      this.#step(
        { type: 'request', from, request: outlasts ? { ...request, waitMs: leftMs } : request },
        nowMs,
      );
  }

  #isLive({ socket, ref }: Address, nowMs: number): boolean {
    return socket === null ? this.#calls.has(ref as number) : this.#load().sockets.isLive(socket, nowMs);
  }

  #load(): Loaded {
    if (!this.#loaded) {
      const table = this.#host.openStorage();
      const sockets = new KeySockets(this.#host.sockets, this.#host.secretIds ?? [], this.#host.nowMs());
      this.#loaded = { table, sockets, state: new KeyState({ ...table.stored, waiters: sockets.waiters }) };
    }
    return this.#loaded;
  }

  #step(command: Command, nowMs = this.#host.nowMs(), mayErase?: 'may erase'): void {
    const { state, table, sockets } = this.#load();
    const effects = step(state, command, {
      nowMs,
      isLive: (to) => this.#isLive(to, nowMs),
      maxIdsPerSocket: MAX_IDS_PER_SOCKET,
    });
    // A key that only throttles is in use too, and must not be erased between its periods.
    if (effects.recordsChanged) state.usedAtMs = nowMs;
    table.write(effects.holders, state, effects.recordsChanged);
    sockets.keep(effects.waiters);
    const reportAtMs = this.#host.watcher?.stepped(state, effects, nowMs) ?? Infinity;
    if (state.rateQueue.size > 0 && !this.#host.wakesOnTime)
      this.#rateTimer ??= new RateTimer(this.#host, () => this.tick());
    const deadlineMs = this.#rateTimer?.stepped(state, nowMs) ?? effects.wakeAtMs;

    // An alarm takes up storage too, so one that finds no rows still erases.
    const forgetAtMs = table.isEmpty && !mayErase ? null : state.forgetAtMs;
    if (mayErase && forgetAtMs !== null && forgetAtMs <= nowMs) {
      this.#host.erase();
      this.#loaded = undefined;
    } else {
      const { atMs, latestMs } = alarmFor(
        state,
        { deadlineMs, forgetAtMs, reportAtMs, isWatched: sockets.watches.size > 0 },
        nowMs,
      );
      this.#wakeBy(atMs, latestMs);
    }
    for (const send of effects.sends) this.#send(send, nowMs, sockets);
    this.#feed.stepped({ state, sockets }, effects, nowMs);
    this.#recalls.stepped(state);
  }

  #send({ socket, ref, message: given }: Send, nowMs: number, sockets = this.#load().sockets): void {
    const call = socket === null ? this.#calls.get(ref as number) : undefined;
    const untilMs = (socket === null ? call?.untilMs : sockets.untilMsOf(socket)) ?? Infinity;
    let message = given.status === 'timeout' && untilMs <= nowMs ? TOKEN_EXPIRED : given;
    // However such a socket's wait ends, it learns nothing more of the key. A holder must still hear of a loss.
    if (socket !== null && given.status !== 'lost' && sockets.hasLostSecret(socket, nowMs))
      message = SECRET_REMOVED;
    if (isFailure(message)) this.#host.watcher?.refused(message);
    if (socket !== null) sockets.send({ socket, ref, message });
    else {
      call?.resolve(message as Reply);
      this.#calls.delete(ref as number);
    }
  }

  /** Setting an alarm costs a write. One that is due by `latestMs` is left alone: it will set the next. */
  #wakeBy(atMs: number, latestMs = atMs): void {
    if (atMs === Infinity) return;
    const setAtMs = this.#alarmAtMs;
    if (setAtMs !== null && setAtMs <= latestMs && setAtMs > this.#host.nowMs() - LATEST_ALARM_MS) return;
    this.#host.setAlarm(atMs);
    this.#alarmAtMs = atMs;
  }

  /** After a failed write, memory is ahead of storage. It is dropped, and the next event reads it afresh. */
  #guard(work: () => void): Failure | undefined {
    try {
      work();
      return undefined;
    } catch (error) {
      this.#loaded = undefined;
      this.#host.log({ event: 'error', error: String(error) });
      const isNewer = error instanceof UnknownFormat;
      const message = isNewer ? error.message : 'The key could not be stored. Send the request again.';
      const failure: Failure = { status: 'unavailable', message };
      this.failCalls(failure);
      // The lost event may have been the one that lets a waiter in.
      if (!isNewer) this.#wakeBy(this.#host.nowMs() + RECOVER_AFTER_MS);
      return failure;
    }
  }
}
