/**
 * One socket for all of a client's keys. It is here because it needs a header on the handshake, and a way to wait for
 * the end of a turn of the event loop.
 */

import { type Clock, Timer } from '../../../src/leasing/clock.ts';
import type { Connector, Link, LinkEvents } from '../../../src/leasing/connector.ts';
import { toBatches } from '../../../src/protocol/batch.ts';
import type { KeyRequest, Message, Ref } from '../../../src/protocol/messages.ts';
import { isMessage } from '../../../src/protocol/replies.ts';
import type { OpenTextSocket, TextEvents, TextSocket } from '../platform.ts';

const IDLE_MS = 30_000;
/**
 * A frame goes out before the turn's end once it has this many messages, and a third as many as there are links.
 * The service then works on it while the client makes the next. With one frame a turn, each would wait for the other.
 */
const FEWEST_TO_SEND_EARLY = 16;

type Received = (Message | { status: 'closed' }) & { link: number; ref?: Ref };

/** One connection, and the links that it carries. Messages that are made together share a frame. */
class SharedSocket implements TextEvents {
  readonly socket: TextSocket;
  /** When it last brought a message, or else was opened: the links that leave a dead socket must not each replace the new one. */
  heardAtMs: number;
  hasAnswered = false;
  /** Set once it takes no new links. It closes when the last has gone. */
  isRetired = false;
  readonly #clock: Clock;
  readonly #links = new Map<number, LinkEvents>();
  readonly #idleTimer: Timer;
  #outbox: string[] = [];
  #awaitingPong: LinkEvents[] = [];
  #lastLink = 0;

  constructor(open: OpenTextSocket, clock: Clock) {
    this.#clock = clock;
    this.heardAtMs = clock.nowMs();
    this.#idleTimer = new Timer(clock, () => this.#closeIfIdle());
    this.#idleTimer.runWithin(IDLE_MS);
    this.socket = open(this);
  }

  add(events: LinkEvents): number {
    this.#links.set(++this.#lastLink, events);
    return this.#lastLink;
  }

  remove(link: number): void {
    if (this.#links.delete(link) && this.isRetired) this.retire();
  }

  retire(): void {
    this.isRetired = true;
    if (this.#links.size === 0) this.close();
  }

  send(message: object): void {
    const count = this.#outbox.push(JSON.stringify(message));
    if (count >= Math.max(FEWEST_TO_SEND_EARLY, this.#links.size / 3)) this.#flush();
    else if (count === 1) process.nextTick(() => this.#flush());
  }

  ping(events: LinkEvents): void {
    if (this.#awaitingPong.push(events) === 1) this.socket.ping();
  }

  close(): void {
    this.isRetired = true;
    this.#idleTimer.cancel();
    this.#flush();
    this.socket.close();
  }

  onText(text: string): void {
    const messages = readBatch(text);
    if (!messages) {
      this.onClose();
      return;
    }
    this.heardAtMs = this.#clock.nowMs();
    this.hasAnswered = true;
    for (const message of messages) {
      const events = this.#links.get(message.link);
      // The token is no longer accepted, so the socket will refuse everything from now on.
      if (message.status === 'unauthorized') this.isRetired = true;
      if (message.status === 'closed') events?.onClose();
      else events?.onMessage(message, message.ref);
    }
  }

  onPong(): void {
    this.hasAnswered = true;
    for (const events of this.#awaitingPong.splice(0)) events.onPong();
  }

  onClose(): void {
    const links = [...this.#links.values()];
    this.#links.clear();
    this.close();
    for (const events of links) events.onClose();
  }

  #flush(): void {
    const outbox = this.#outbox;
    this.#outbox = [];
    for (const frame of toBatches(outbox)) this.socket.write(frame);
  }

  #closeIfIdle(): void {
    if (this.#links.size === 0 && this.#clock.nowMs() - this.heardAtMs >= IDLE_MS / 2) this.close();
    else this.#idleTimer.runWithin(IDLE_MS / 2);
  }
}

function readBatch(text: string): Received[] | undefined {
  try {
    const batch: unknown = JSON.parse(text);
    return Array.isArray(batch) && batch.every(isMessage) ? (batch as Received[]) : undefined;
  } catch {
    return undefined;
  }
}

/** To the key, a link is like a socket of its own. The service forgets it once nothing holds or waits on it. */
class SharedLink implements Link {
  readonly #shared: SharedSocket;
  readonly #key: string;
  readonly #events: LinkEvents;
  readonly #link: number;

  constructor(shared: SharedSocket, key: string, events: LinkEvents) {
    this.#shared = shared;
    this.#key = key;
    this.#events = events;
    this.#link = shared.add(events);
  }

  get longestWaitMs(): number {
    return this.#shared.socket.longestWaitMs;
  }

  get isStale(): boolean {
    return this.#shared.isRetired || this.#shared.socket.isStale;
  }

  get isUnopened(): boolean {
    return this.#shared.socket.isUnopened;
  }

  get isProven(): boolean {
    return this.#shared.hasAnswered;
  }

  send(ref: number | undefined, request: KeyRequest | { op: 'watch' | 'close' }): void {
    this.#shared.send({ ...request, link: this.#link, key: this.#key, ref });
  }

  ping(): void {
    this.#shared.ping(this.#events);
  }

  close(isSettled: boolean): void {
    if (!isSettled) this.send(undefined, { op: 'close' });
    this.#shared.remove(this.#link);
  }
}

/** A socket that has brought nothing for `quietMs` is replaced when one of its replies is overdue. */
export function allKeys(open: OpenTextSocket, clock: Clock, quietMs: number): Connector {
  let current: SharedSocket | undefined;

  function connect(key: string, events: LinkEvents): SharedLink {
    if (current?.socket.isStale) current.retire();
    if (!current || current.isRetired) current = new SharedSocket(open, clock);
    return new SharedLink(current, key, events);
  }

  return {
    connect,
    watch(key, events) {
      const link = connect(key, events);
      link.send(undefined, { op: 'watch' });
      return { ping: () => link.ping(), close: () => link.close(false) };
    },
    refresh() {
      if (current && clock.nowMs() - current.heardAtMs >= quietMs) current.retire();
    },
    close: () => current?.retire(),
  };
}
