import type { Connector } from '../connector.ts';
import { backOffMs, type Runtime } from '../runtime.ts';
import type { Cancel } from '../signal.ts';

/** How much an acquisition wants a socket. A holder can do without one, and a waiter can use HTTP in its place. */
export type Need = 'holder' | 'waiter' | 'required';

/** Sockets and waits over HTTP together. Only a lease with a grace, or a waiter that has its place, may go beyond this. */
const MAX_CONNECTIONS = 256;
/** A holder takes a socket only while fewer than this are open. */
const MAX_FOR_HOLDERS = 128;
const MAX_IDLE = 64;
const FIRST_REST_MS = 200;
const LONGEST_REST_MS = 10_000;

/** A `KeyLink`, as the budget sees it. */
export interface Counted {
  /** Whether closing it would cost its users nothing but prompt news of a forced release. */
  readonly isSpare: boolean;
  close(): void;
}

/** How a backend's sockets are opened, and how well that has gone. It is plain data, so a Worker's requests can share it. */
export interface SocketSource {
  /** Absent if the user wants no sockets. */
  connector: Connector | undefined;
  /** Returns the way to one socket for all keys, while the service offers it. Its links cost nothing. */
  allKeys(): Connector | undefined;
  /** Whether even a key's first use takes a socket. */
  isPreferred: boolean;
  /** How many new sockets have failed in a row. It is `Infinity` if one hung, which is slow to find out. */
  failures: number;
  restUntilMs: number;
}

/** Keeps a client's lasting connections within a budget, and pauses between new sockets while they do not work. */
export class SocketBudget {
  readonly source: SocketSource;
  readonly #runtime: Runtime;
  /** Oldest first. */
  readonly #sockets = new Set<Counted>();
  /** Longest idle first. */
  readonly #idle = new Set<Counted>();
  #others = 0;

  constructor(source: SocketSource, runtime: Runtime) {
    this.source = source;
    this.#runtime = runtime;
  }

  /** Whether one more socket could stay open between calls, without pushing out one that is as likely to be used. */
  get hasRoomToIdle(): boolean {
    return this.#idle.size < MAX_IDLE;
  }

  /** When a new socket may next be opened. It is `Infinity` if the budget has none. */
  opensAtMs(need: Need): number {
    const { connector, failures, restUntilMs } = this.source;
    if (!connector || !(this.source.allKeys() || this.#hasRoom(need) || need === 'required')) return Infinity;
    // A socket that is refused costs little, so those who need one go on trying.
    return need === 'holder' || failures === Infinity ? restUntilMs : -Infinity;
  }

  add(socket: Counted): void {
    const { failures, restUntilMs } = this.source;
    // Until a socket works again, each rest is followed by just one try.
    if (failures > 0 && restUntilMs <= this.#runtime.clock.nowMs()) this.#rest(failures + 1);
    this.#sockets.add(socket);
  }

  delete(socket: Counted): void {
    this.#sockets.delete(socket);
    this.#idle.delete(socket);
  }

  setIdle(socket: Counted, isIdle: boolean): void {
    if (!isIdle) this.#idle.delete(socket);
    else if (this.#idle.add(socket).size > MAX_IDLE) this.#idle.values().next().value?.close();
  }

  /** Counts a wait over HTTP or a watch, until the result is called. It returns nothing if there is no room. */
  reserve(need: Need): Cancel | undefined {
    if (!this.#hasRoom(need) && need !== 'required') return undefined;
    this.#others++;
    return () => void this.#others--;
  }

  /** A new socket has brought its first message, or has failed without one. */
  tested(outcome: 'works' | 'refused' | 'hung'): void {
    if (outcome === 'works') Object.assign(this.source, { failures: 0, restUntilMs: -Infinity });
    else if (outcome === 'hung') this.#rest(Infinity);
    else if (this.source.failures === 0) this.#rest(1);
  }

  /** To make room for a waiter, this closes a socket that is idle or has only holders, who will renew over HTTP. */
  #hasRoom(need: Need): boolean {
    const isUnder = (most: number) => this.#sockets.size + this.#others < most;
    if (need === 'holder') return isUnder(MAX_FOR_HOLDERS);
    for (const socket of this.#sockets) {
      if (isUnder(MAX_CONNECTIONS)) break;
      if (socket.isSpare) socket.close();
    }
    return isUnder(MAX_CONNECTIONS);
  }

  #rest(failures: number): void {
    const restMs = backOffMs(this.#runtime, failures - 1, FIRST_REST_MS, LONGEST_REST_MS);
    Object.assign(this.source, { failures, restUntilMs: this.#runtime.clock.nowMs() + restMs });
  }
}
