import type { Clock } from '../../../src/leasing/clock.ts';
import type { Connector, LinkEvents } from '../../../src/leasing/connector.ts';
import type { Cancel } from '../../../src/leasing/signal.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import type { Platform } from '../../platform/platform.ts';
import { LocalLink } from '../local-link.ts';
import type { Listener, MemoryKeys } from './memory-keys.ts';

const TICK_MS = 100;
/** A waiter that has missed this many ticks ended with its request. */
const MISSED_TICKS = 10;

export class MemoryLink extends LocalLink implements Listener {
  readonly name: string;
  protected readonly keys: MemoryKeys;
  protected readonly key: string;

  constructor(keys: MemoryKeys, key: string, events: LinkEvents) {
    super(events);
    this.keys = keys;
    this.key = key;
    this.name = keys.newName();
  }

  isLive(): boolean {
    return this.awaitsReply;
  }

  close(isSettled: boolean): void {
    if (!isSettled) this.keys.run(this.key, { type: 'socket-closed', socket: this.name }, this);
  }

  protected submit(request: KeyRequest, ref: number): void {
    this.keys.run(this.key, { type: 'request', from: { socket: this.name, ref }, request }, this);
  }
}

/** In a Worker no timer can serve two requests, so each waiter wakes the key itself. */
class TickingLink extends MemoryLink {
  readonly #clock: Clock;
  #tickedAtMs = 0;
  #cancelTick: Cancel | undefined;

  constructor(keys: MemoryKeys, key: string, events: LinkEvents, clock: Clock) {
    super(keys, key, events);
    this.#clock = clock;
  }

  override isLive(): boolean {
    return super.isLive() && this.#clock.nowMs() - this.#tickedAtMs < MISSED_TICKS * TICK_MS;
  }

  override close(isSettled: boolean): void {
    this.#cancelTick?.();
    super.close(isSettled);
  }

  protected override submit(request: KeyRequest, ref: number): void {
    super.submit(request, ref);
    this.#tickWhileWaiting();
  }

  #tickWhileWaiting(): void {
    this.#cancelTick?.();
    this.#tickedAtMs = this.#clock.nowMs();
    if (!this.awaitsReply) return;
    this.#cancelTick = this.#clock.after(TICK_MS, () => {
      this.#tickWhileWaiting();
      this.keys.run(this.key, { type: 'tick' });
    });
  }
}

export interface MemoryConnector extends Connector {
  connect(key: string, events: LinkEvents): MemoryLink;
}

export function memoryConnector(keys: MemoryKeys, { clock, sharesIo }: Platform): MemoryConnector {
  // In a Worker, one request may not wake another, so a watch polls.
  if (!sharesIo) return { connect: (key, events) => new TickingLink(keys, key, events, clock) };
  return {
    connect: (key, events) => new MemoryLink(keys, key, events),
    watch: (key, events) => ({
      close: keys.watch(key, (report) => queueMicrotask(() => events.onMessage({ status: 'ok', ...report }))),
    }),
  };
}
