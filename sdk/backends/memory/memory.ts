import { type Cancel, type Clock, onAbort } from '../../../src/leasing/runtime.ts';
import type { Transport } from '../../../src/leasing/transport.ts';
import { TransportLocker } from '../../../src/leasing/transport-locker.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import type { Platform } from '../../platform/platform.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { LocalChannel } from '../local-channel.ts';
import { type Listener, MemoryKeys } from './memory-keys.ts';

const TICK_MS = 100;
/** A waiter that has missed this many ticks ended with its request. */
const MISSED_TICKS = 10;

class MemoryChannel extends LocalChannel implements Listener {
  readonly name: string;
  protected readonly keys: MemoryKeys;
  protected readonly key: string;

  constructor(keys: MemoryKeys, key: string) {
    super();
    this.keys = keys;
    this.key = key;
    this.name = keys.newName();
  }

  isLive(): boolean {
    return this.awaitsReply;
  }

  close(settled: boolean): void {
    if (!settled) this.keys.run(this.key, { type: 'socket-closed', socket: this.name }, this);
  }

  protected submit(request: KeyRequest, ref: number): void {
    this.keys.run(this.key, { type: 'request', from: { socket: this.name, ref }, request }, this);
  }
}

/** In a Worker no timer can serve two requests, so each waiter wakes the key itself. */
class TickingChannel extends MemoryChannel {
  readonly #clock: Clock;
  #tickedAtMs = 0;
  #cancelTick: Cancel | undefined;

  constructor(keys: MemoryKeys, key: string, clock: Clock) {
    super(keys, key);
    this.#clock = clock;
  }

  override isLive(): boolean {
    return super.isLive() && this.#clock.nowMs() - this.#tickedAtMs < MISSED_TICKS * TICK_MS;
  }

  override close(settled: boolean): void {
    this.#cancelTick?.();
    super.close(settled);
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

export interface MemoryTransport extends Transport {
  open(key: string): LocalChannel;
  watch: NonNullable<Transport['watch']>;
}

/** Every transport that this makes leads to the same keys, which keep the time of the first client's clock. */
export function memoryTransports(): (platform: Platform) => MemoryTransport {
  let shared: MemoryKeys | undefined;
  return ({ clock, sharesIo }) => {
    shared ??= new MemoryKeys(clock, sharesIo);
    const keys = shared;
    const ChannelKind = sharesIo ? MemoryChannel : TickingChannel;
    return {
      timeoutMs: 0,
      open: (key) => new ChannelKind(keys, key, clock),
      // In a Worker, one request may not wake another, so a watch polls.
      watch: async (key, listener, signal) => {
        if (!sharesIo) return;
        const unwatch = keys.watch(key, listener);
        await new Promise((resolve) => onAbort(signal, resolve));
        unwatch();
      },
      probe: async () => true,
      close() {},
    };
  };
}

/** Locks in this process's memory, with the service's rules. Clients that share one `memory()` contend. */
export function memory(): Backend {
  const transportFor = memoryTransports();
  return defineBackend({
    connect: (platform) => new TransportLocker(transportFor(platform), 'process', platform),
  });
}
