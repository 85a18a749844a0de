import { onAbort } from '../../../src/leasing/runtime.ts';
import { Channel, type ChannelReply, type Transport, unreachable } from '../../../src/leasing/transport.ts';
import { TransportLocker } from '../../../src/leasing/transport-locker.ts';
import { flag } from '../../../src/protocol/fields.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import { parse } from '../../../src/protocol/schema.ts';
import { type Backend, defineBackend } from '../../backends/backend.ts';
import type { LocalChannel } from '../../backends/local-channel.ts';
import { memoryTransports } from '../../backends/memory/memory.ts';

export interface TestBackend extends Backend {
  /** While it is unreachable, calls and waits fail as in an outage. Leases stay until they run out. */
  setReachable(up: boolean): void;
}

interface Network {
  isUp: boolean;
  channels: Set<LocalChannel>;
  watches: Set<AbortController>;
}

const OUTAGE = unreachable('The test backend is set to unreachable.', 'silent');

/** A channel to memory that works only while the pretended network is up. */
class TestChannel extends Channel {
  readonly longestWaitMs: number;
  readonly #inner: LocalChannel;
  readonly #network: Network;

  constructor(inner: LocalChannel, network: Network) {
    super();
    this.longestWaitMs = inner.longestWaitMs;
    this.#inner = inner;
    this.#network = network;
    network.channels.add(inner);
    // A holder hears of no loss during an outage. It finds out by its own deadline, or when it renews.
    inner.onNotice((notice) => (network.isUp || notice.type !== 'lost') && this.notify(notice));
  }

  async send(request: KeyRequest): Promise<ChannelReply> {
    return this.#network.isUp ? this.#inner.send(request) : OUTAGE;
  }

  close(settled: boolean): void {
    this.#network.channels.delete(this.#inner);
    this.#inner.close(settled);
  }
}

const MADE = Symbol.for('herdlock.testBackends');

/** Counts on the global object, so that two copies of the package never make the same name. */
function nextName(): string {
  const counts = globalThis as { [MADE]?: number };
  counts[MADE] = (counts[MADE] ?? 0) + 1;
  return `test-${counts[MADE]}`;
}

/** Stands in for the service in an application's tests: in memory, with scope `global`, and with outages on demand. */
export function testBackend(): TestBackend {
  const transportFor = memoryTransports();
  const network: Network = { isUp: true, channels: new Set(), watches: new Set() };

  const backend = defineBackend({
    // A member of a failover or quorum needs a name.
    name: nextName(),
    connect(platform) {
      const inner = transportFor(platform);
      const open = (key: string) => new TestChannel(inner.open(key), network);
      const watch: Transport['watch'] = async (key, listener, signal) => {
        if (!network.isUp) return;
        const over = new AbortController();
        const unlisten = onAbort(signal, () => over.abort());
        network.watches.add(over);
        await inner.watch(key, (report) => over.signal.aborted || listener(report), over.signal);
        network.watches.delete(over);
        unlisten();
      };
      return new TransportLocker(
        { ...inner, open, watch, probe: async () => network.isUp },
        'global',
        platform,
      );
    },
  });

  return Object.assign(backend, {
    setReachable(up: boolean) {
      network.isUp = parse(flag, up, 'up');
      if (up) return;
      for (const channel of network.channels) channel.answerAll(OUTAGE);
      for (const watch of network.watches) watch.abort();
    },
  });
}
