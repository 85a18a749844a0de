import { BackendClient } from '../../../src/leasing/backend-client.ts';
import type { Clock } from '../../../src/leasing/clock.ts';
import { type Connector, unreachable } from '../../../src/leasing/connector.ts';
import type { Scope } from '../../../src/leasing/locker.ts';
import type { Runtime } from '../../../src/leasing/runtime.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { type Host, systemHost } from './host.ts';
import { listFile } from './list.ts';
import { SqliteSession } from './session.ts';
import type { SqliteSource } from './source.ts';

interface SharedSession {
  session: SqliteSession;
  clients: number;
}

/** Clients that keep the same time share a session for each database. */
const sessionsByClock = new WeakMap<Clock, Map<unknown, SharedSession>>();

function connectorTo(source: SqliteSource, runtime: Runtime, hostFor: (clock: Clock) => Host): Connector {
  const sessions = sessionsByClock.get(runtime.clock) ?? new Map<unknown, SharedSession>();
  sessionsByClock.set(runtime.clock, sessions);
  let shared: SharedSession | undefined;

  function session(): SqliteSession {
    if (!shared) {
      shared = sessions.get(source.identity) ?? {
        session: new SqliteSession(source, runtime, hostFor(runtime.clock)),
        clients: 0,
      };
      sessions.set(source.identity, shared);
      shared.clients++;
    }
    return shared.session;
  }

  return {
    connect: (key, events) => session().openLink(key, events),
    probe: async () => (session().probe() ? undefined : unreachable(`${source.name} cannot be written to.`)),
    async close() {
      if (!shared || --shared.clients > 0) return;
      sessions.delete(source.identity);
      await shared.session.close();
    },
  };
}

export function sqliteBackend(source: SqliteSource, scope: Scope, hostFor = systemHost): Backend {
  return defineBackend({
    name: typeof source.identity === 'string' ? source.identity : undefined,
    places: [source.place],
    list: ({ clock }) => listFile(source, hostFor(clock), clock),
    connect: (platform) =>
      new BackendClient({ scope, connector: connectorTo(source, platform, hostFor) }, platform),
  });
}
