import type { EdgeOptions } from '../../sdk/backends/edge/edge.ts';
import type { LocksOptions } from '../../sdk/client/locks.ts';
import type { LockEvent } from '../../sdk/layers/events.ts';
import { World } from './world/world.ts';

export const TRANSPORTS = ['auto', 'websocket', 'http'] as const;

/** One service with no faults but those that a test plans. The simulation's checks watch it all the same. */
export function scene(transport?: EdgeOptions['transport'], seed = 1) {
  const world = new World(seed);
  const { timeline, faults } = world;
  const service = world.addService();
  return {
    world,
    timeline,
    faults,
    service,
    /** Lets virtual time pass until the call ends. */
    finish: <T>(call: Promise<T>) => timeline.finish(call),
    ledger: (key: string) => service.object(key).ledger,
    count: (name: string) => timeline.tally.get(name) ?? 0,

    client(options: LocksOptions = {}, machine = world.addMachine()) {
      const events: LockEvent['type'][] = [];
      const backend = world.edge(service, { transport });
      const locks = world.client(machine, { backend, onEvent: ({ type }) => events.push(type), ...options });
      return { locks, machine, events };
    },

    /** Starts following a call, whose outcome and its time can be read once it has ended. */
    watch<T>(call: Promise<T>) {
      const seen: { value?: T; error?: unknown; atMs?: number } = {};
      call.then(
        (value) => Object.assign(seen, { value, atMs: timeline.nowMs }),
        (error) => Object.assign(seen, { error, atMs: timeline.nowMs }),
      );
      return seen;
    },
  };
}
