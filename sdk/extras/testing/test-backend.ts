import { BackendClient } from '../../../src/leasing/backend-client.ts';
import { type Connector, type LinkEvents, unreachable } from '../../../src/leasing/connector.ts';
import { flag } from '../../../src/protocol/fields.ts';
import { parse } from '../../../src/protocol/schema.ts';
import { type Backend, defineBackend } from '../../backends/backend.ts';
import { type MemoryConnector, memoryConnector } from '../../backends/memory/memory-connector.ts';
import { MemoryKeys } from '../../backends/memory/memory-keys.ts';

export interface TestBackend extends Backend {
  /** While it is unreachable, calls and waits fail as in an outage. Leases stay until they run out. */
  setReachable(up: boolean): void;
}

interface Network {
  isUp: boolean;
  /** Each tells one open link or watch that the network has gone down. */
  onOutage: Set<() => void>;
}

const OUTAGE = unreachable('The test backend is set to unreachable.');

/** Makes a connector that works only while the pretended network is up. */
function behind(network: Network, inner: MemoryConnector): Connector {
  const { watch } = inner;
  return {
    connect(key, events) {
      // A holder hears of no loss during an outage. It finds out by its own deadline, or when it renews.
      const onMessage: LinkEvents['onMessage'] = (message, ref) =>
        (network.isUp || message.status !== 'lost') && events.onMessage(message, ref);
      const link = inner.connect(key, { onMessage, onPong() {}, onClose() {} });
      const failWaits = () => link.answerAll(OUTAGE);
      network.onOutage.add(failWaits);
      return {
        longestWaitMs: link.longestWaitMs,
        send: (ref, request) =>
          network.isUp ? link.send(ref, request) : link.receive({ ref, message: OUTAGE }),
        close(isSettled) {
          network.onOutage.delete(failWaits);
          link.close(isSettled);
        },
      };
    },
    watch:
      watch &&
      ((key, events) => {
        const link = network.isUp ? watch(key, events) : queueMicrotask(events.onClose);
        network.onOutage.add(events.onClose);
        return {
          close() {
            network.onOutage.delete(events.onClose);
            link?.close(true);
          },
        };
      }),
    probe: async () => (network.isUp ? undefined : OUTAGE),
  };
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
  let keys: MemoryKeys | undefined;
  const network: Network = { isUp: true, onOutage: new Set() };
  const backend = defineBackend({
    // A member of a failover or quorum needs a name.
    name: nextName(),
    connect(platform) {
      keys ??= new MemoryKeys(platform);
      const connector = behind(network, memoryConnector(keys, platform));
      return new BackendClient({ scope: 'global', connector }, platform);
    },
  });

  return Object.assign(backend, {
    setReachable(up: boolean) {
      network.isUp = parse(flag, up, 'up');
      if (!up) for (const tell of network.onOutage) tell();
    },
  });
}
