import { systemClock, within } from '../../../../src/leasing/clock.ts';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import type { WakeUpConnection, WakeUpEvents } from '../store.ts';
import type { Connections } from './connections.ts';
import type { PgClient } from './pg.ts';

const FIRST_TRIAL_MS = 200;
const PROCESS_ID = 'SELECT pg_backend_pid()';

/** Opens the connection on which a client is woken. Where notifications cannot reach it, this reports why instead. */
export async function openWakeUps(
  connections: Connections,
  name: string,
  events: WakeUpEvents,
  report: (error: LockError) => void,
): Promise<WakeUpConnection | undefined> {
  const { main, listen } = connections.pools;
  const client = await connections.openUnpooled();
  const query = (text: string, values?: unknown[]) => connections.queryOn(client, text, values);
  const close = () => connections.end(client);
  const doWithout = (reason: string) =>
    void report(new LockError('unavailable', `Postgres cannot wake this client, so it polls. ${reason}`));
  client.on('error', events.closed);
  client.on('end', events.closed);
  try {
    // A pooler or a proxy makes up a process id. Only behind one can notifications go astray.
    const processId = Number(await query(PROCESS_ID));
    const isSession =
      processId === client.processID || (await hearsNotifications(connections, client, name, processId));
    // Only a connection that is kept gets the hooks, and only now, since the trial needs it idle.
    const isKept = isSession || listen === main;
    if (isKept) await connections.runHooks(client);
    if (!isSession) {
      if (isKept) connections.useAsSpare(client);
      else close();
      return doWithout('A pooler drops its notifications. Give "listen" a direct or session-mode URL.');
    }
    client.on('notification', ({ payload }) => events.notified(payload.slice(0, 32), payload.slice(32)));
    // Others take a client for alive as long as it holds this lock.
    await query('SELECT pg_advisory_lock(hashtextextended($1, 0))', [name]);
    await query(`LISTEN "${name}"`);
    const isFree = 'SELECT 1 WHERE pg_try_advisory_xact_lock_shared(hashtextextended($1, 0))';
    if (listen !== main && (await connections.query(isFree, [name]))) {
      // The lock is also free if this connection has just ended. Then this fails, and another is opened.
      await query('');
      close();
      return doWithout('"listen" leads to another database.');
    }
    // Another user may have no right to the tables.
    const user = 'SELECT current_user';
    if (listen === main || (await query(user)) === (await connections.query(user))) {
      connections.useAsSpare(client);
    }
    connections.handOver(client);
    return { close };
  } catch (error) {
    close();
    throw error;
  }
}

/** A notification reaches an idle connection only if that has a server session to itself, which its lock needs too. */
async function hearsNotifications(
  connections: Connections,
  listener: PgClient,
  name: string,
  processId: number,
): Promise<boolean> {
  const sender = await connections.openUnpooled();
  try {
    // Two connections that share a process are pooled by transaction, and nothing need be left listening there.
    if (Number(await connections.queryOn(sender, PROCESS_ID)) === processId) return false;
    for (const [trial, waitMs] of [FIRST_TRIAL_MS, connections.giveUpMs].entries()) {
      let hasArrived = false;
      const arrival = new Promise<void>((resolve) => {
        listener.on('notification', ({ channel, payload }) => {
          // During a statement, a shared session delivers whatever it has been sent, perhaps for another client.
          if (channel !== name || payload !== `${trial}`) return;
          hasArrived = true;
          resolve();
        });
      });
      await connections.queryOn(listener, `LISTEN "${name}"`);
      await connections.queryOn(sender, `NOTIFY "${name}", '${trial}'`);
      if (await within(systemClock, waitMs, arrival)) return true;
      // This may reach another of a pooler's sessions than LISTEN did, so it also ends what others left there.
      await connections.queryOn(listener, 'UNLISTEN *');
      // A notification that is merely late comes before that reply, and earns a longer trial.
      if (!hasArrived) break;
    }
    return false;
  } finally {
    connections.end(sender);
  }
}
