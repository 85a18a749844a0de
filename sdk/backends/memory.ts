import type { KeyRequest } from '../../src/core/messages.ts';
import type { Link } from '../../src/leasing/link.ts';
import { LinkGrantor } from '../../src/leasing/link-grantor.ts';
import type { Cancel } from '../../src/leasing/runtime.ts';
import { type Backend, defineBackend } from '../backend.ts';
import type { Platform } from '../platform/platform.ts';
import { LocalLine } from './local-line.ts';
import { type Listener, MemoryKeys } from './memory-keys.ts';

/** In a Worker no timer can serve two requests, so each waiter wakes the key itself, this often. */
const TICK_MS = 100;
/** A waiter that has missed this many ticks ended with its request. */
const MISSED_TICKS = 10;

export class MemoryLine extends LocalLine implements Listener {
  readonly name: string;
  readonly #keys: MemoryKeys;
  readonly #key: string;
  readonly #platform: Platform;
  #tickedAtMs = 0;
  #cancelTick: Cancel | undefined;

  constructor(keys: MemoryKeys, key: string, platform: Platform) {
    super();
    this.#keys = keys;
    this.#key = key;
    this.#platform = platform;
    this.name = keys.newName();
  }

  isLive(): boolean {
    const { sharesIo, clock } = this.#platform;
    return this.awaitsReply && (sharesIo || clock.nowMs() - this.#tickedAtMs < MISSED_TICKS * TICK_MS);
  }

  close(settled: boolean): void {
    this.#cancelTick?.();
    if (!settled) this.#keys.run(this.#key, { type: 'socket-closed', socket: this.name }, this);
  }

  protected submit(request: KeyRequest, ref: number): void {
    this.#keys.run(this.#key, { type: 'request', from: { socket: this.name, ref }, request }, this);
    if (!this.#platform.sharesIo) this.#tickWhileWaiting();
  }

  #tickWhileWaiting(): void {
    const { clock } = this.#platform;
    this.#cancelTick?.();
    this.#tickedAtMs = clock.nowMs();
    if (!this.awaitsReply) return;
    this.#cancelTick = clock.after(TICK_MS, () => {
      this.#tickWhileWaiting();
      this.#keys.run(this.#key, { type: 'tick' });
    });
  }
}

/** Gives each client a link to the same keys, which are made on first use with that client's clock. */
export function memoryLinks(): (
  platform: Platform,
) => Omit<Link, 'open'> & { open(key: string): MemoryLine } {
  let shared: MemoryKeys | undefined;
  return (platform) => {
    shared ??= new MemoryKeys(platform.clock, platform.sharesIo);
    const keys = shared;
    return {
      reconnectMs: 0,
      open: (key) => new MemoryLine(keys, key, platform),
      probe: async () => true,
      close() {},
    };
  };
}

/** Locks in this process's memory, with the service's rules. Clients that share one `memory()` contend. */
export function memory(): Backend {
  const linkFor = memoryLinks();
  return defineBackend({ connect: (platform) => new LinkGrantor(linkFor(platform), 'process', platform) });
}
