import type { BackendContext } from '../context.ts';
import { PendingAcquire } from '../requests/pending-acquire.ts';
import type { PendingRequest, Route } from '../requests/pending-request.ts';
import { KeyLink, type LinkOwner } from './key-link.ts';
import { Overflow } from './overflow.ts';
import type { Need, SocketBudget } from './socket-budget.ts';

/** A key that is used again within this time is worth a socket. */
const REPEAT_MS = 2000;
const IDLE_SOCKET_MS = 30_000;

/** An `Acquisition`, as the choice of a link sees it. */
export interface Routed {
  readonly hasGrace: boolean;
  /** Whether its key had been used lately when it began. */
  readonly repeats: boolean;
  /** The socket that it is on, if that can carry a request. */
  readonly socket: KeyLink | undefined;
  ownLink(): KeyLink;
  join(socket: KeyLink): KeyLink;
}

/**
 * Chooses HTTP or a socket for each request to one key of the service. A key's first use goes over kept-alive HTTP,
 * which needs no handshake. A wait, a renewal, a grace or a key that repeats goes over a socket, which the key's
 * acquisitions share. Where the service offers one socket for all keys, everything goes on that. Whenever no socket can
 * be had, HTTP does.
 */
export class Routes implements LinkOwner {
  readonly key: string;
  readonly context: BackendContext;
  readonly #budget: SocketBudget;
  /** The key's own sockets, and any other link that must be pinged. */
  #sockets: KeyLink[] = [];
  #overflow: Overflow | undefined;
  /** The trial of a key's first use, over HTTP, and the later calls that must not overtake it on a socket. */
  #firstTry: { request: PendingAcquire; behind: PendingAcquire[] } | undefined;
  #usedAtMs = -Infinity;

  constructor(key: string, context: BackendContext, budget: SocketBudget) {
    this.key = key;
    this.context = context;
    this.#budget = budget;
  }

  /** Whether the key's recent use has no bearing on how it is reached. */
  get isStateless(): boolean {
    return this.#sockets.length === 0 && !!this.#budget.source.allKeys();
  }

  /** Notes a use of the key, and returns whether the last was so recent that the key is worth a socket. */
  noteUse(): boolean {
    const nowMs = this.context.runtime.clock.nowMs();
    const isRecent = nowMs - this.#usedAtMs < REPEAT_MS;
    this.#usedAtMs = nowMs;
    return isRecent && (this.#sockets.length > 0 || this.#budget.hasRoomToIdle);
  }

  /** When a holder that is on no socket could get one. It is `Infinity` if the budget has none. */
  socketAtMs({ hasGrace }: Routed): number {
    if (this.#sockets.some((socket) => socket.hasRoom)) return -Infinity;
    const atMs = this.#budget.opensAtMs(hasGrace ? 'required' : 'holder');
    return Math.max(atMs, this.#budget.source.restUntilMs);
  }

  /** Returns nothing if the request must wait in the client. */
  choose(request: PendingRequest, acquisition: Routed): Route | undefined {
    if (request instanceof PendingAcquire) return this.#chooseForAcquire(request, acquisition);
    const { op } = request.message;
    // A release is worth no new connection.
    const need = op === 'renew' ? (acquisition.hasGrace ? 'required' : 'holder') : undefined;
    return { link: this.#socketFor(request, acquisition, need) ?? acquisition.ownLink() };
  }

  /** Once a key's first try has been answered or has failed, the calls behind it may go. */
  movedOn(request: PendingRequest): void {
    if (request.isOver) this.#overflow?.delete(request as PendingAcquire);
    if (request !== this.#firstTry?.request) return;
    const { request: first, behind } = this.#firstTry;
    this.#firstTry = undefined;
    for (const next of behind) {
      if (first.isBusy && next.mayWait && !next.isOver) next.foundBusy();
      next.dispatch();
    }
  }

  socketChanged(socket: KeyLink, hasStalled = false): void {
    if (socket.isClosed) this.#sockets = this.#sockets.filter((each) => each !== socket);
    // Whatever killed one connection has probably killed its neighbours.
    else if (hasStalled) for (const each of this.#sockets) each.retire();
    this.#overflow?.wakeFirst();
  }

  /** Runs at each tick. It returns whether some socket must go on being pinged, because a grace depends on it. */
  check(isHeartbeat: boolean): boolean {
    this.#overflow?.pollIfDue();
    const withGrace = this.#sockets.filter((socket) => socket.hasGrace);
    for (const socket of withGrace) socket.checkByPing(isHeartbeat);
    return withGrace.length > 0;
  }

  /** Closes the sockets that have long been idle, and returns whether nothing is left to remember. */
  sweep(nowMs: number): boolean {
    for (const socket of this.#sockets)
      if (socket.users.length === 0 && nowMs - socket.idleSinceMs > IDLE_SOCKET_MS - 1000) socket.close();
    return this.#sockets.length === 0 && nowMs - this.#usedAtMs >= REPEAT_MS;
  }

  close(): void {
    for (const socket of this.#sockets) socket.close();
  }

  #chooseForAcquire(request: PendingAcquire, acquisition: Routed): Route | undefined {
    const { isNew, hasPlace } = request;
    const { connector } = this.#budget.source;
    request.isNew = false;
    if (this.#holdsBack(request, isNew)) return undefined;

    const waiterNeed = hasPlace ? 'required' : 'waiter';
    const need = this.#needOf(request, acquisition, waiterNeed);
    const socket = this.#socketFor(request, acquisition, need);
    if (!socket && !request.willWait) {
      if (isNew && connector) this.#firstTry = { request, behind: [] };
      return { link: acquisition.ownLink() };
    }

    const unreserve = socket ? undefined : this.#budget.reserve(waiterNeed);
    if (!socket && !unreserve) {
      this.#overflow ??= new Overflow(this.context.runtime);
      return void this.#overflow.add(request);
    }
    this.#overflow?.delete(request);
    if (socket) return { link: socket };
    const free = () => {
      unreserve?.();
      this.#overflow?.wakeFirst();
    };
    return { link: acquisition.ownLink(), free };
  }

  /** Parks the request in this client, if it would otherwise overtake an earlier call. */
  #holdsBack(request: PendingAcquire, isNew: boolean): boolean {
    if (isNew && this.#firstTry) {
      this.#firstTry.behind.push(request);
      return true;
    }
    if (request.hasPlace || !request.mayWait || !this.#overflow?.isAhead(request)) return false;
    this.#overflow.add(request);
    request.foundBusy();
    return true;
  }

  /** Returns nothing for a key's first use, which is not worth a handshake. */
  #needOf(request: PendingAcquire, { hasGrace, repeats }: Routed, waiterNeed: Need): Need | undefined {
    const { source } = this.#budget;
    if (hasGrace) return 'required';
    if (request.isBusy && request.mayWait) return waiterNeed;
    return repeats || source.isPreferred || source.allKeys() ? 'holder' : undefined;
  }

  /** Without a `need`, only a socket that the acquisition is on already will do. */
  #socketFor(request: PendingRequest, acquisition: Routed, need: Need | undefined): KeyLink | undefined {
    if (request.avoidsSocket) return undefined;
    if (acquisition.socket || !need) return acquisition.socket;
    const open = this.#sockets.find((socket) => socket.hasRoom);
    if (open) return acquisition.join(open);
    const { connector } = this.#budget.source;
    if (!connector || this.#budget.opensAtMs(need) > this.context.runtime.clock.nowMs()) return undefined;
    const allKeys = this.#budget.source.allKeys();
    const socket = new KeyLink(this, allKeys ?? connector, allKeys ? 'all keys' : 'key socket');
    if (!allKeys) this.#budget.add(socket);
    if (!allKeys || acquisition.hasGrace) this.#sockets.push(socket);
    return acquisition.join(socket);
  }
}
