import { LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import type { Client } from './clients.ts';

/** What a server needs if it is never to forget a grant. */
const DURABLE_SETTINGS = { 'maxmemory-policy': 'noeviction', appendonly: 'yes', appendfsync: 'always' };

/** Hosted servers often hide a command. */
function unlessHidden(error: unknown): undefined {
  if (!/^(NOPERM|ERR)/.test(messageOf(error))) throw error;
}

/** INFO shows two of the settings. */
async function settingsInInfo(client: Client): Promise<Record<string, string | undefined>> {
  const info = String(await client.send('INFO').catch(unlessHidden));
  const aof = /^aof_enabled:(\d)/m.exec(info)?.[1];
  return {
    'maxmemory-policy': /^maxmemory_policy:(\S+)/m.exec(info)?.[1],
    appendonly: aof && (aof === '1' ? 'yes' : 'no'),
  };
}

/** Where the server shows a setting in neither way, the user's word is all that there is. */
export async function checkDurable(client: Client): Promise<void> {
  let inInfo: Record<string, string | undefined> | undefined;
  for (const [name, wanted] of Object.entries(DURABLE_SETTINGS)) {
    const reply = await client.send('CONFIG', 'GET', name).catch(unlessHidden);
    // The reply is a list in one version of the protocol, and a map in the other.
    let found = Object.values(reply ?? []).at(-1);
    if (found === undefined) {
      inInfo ??= await settingsInInfo(client);
      found = inInfo[name];
    }
    if (found !== undefined && String(found) !== wanted) {
      throw new LockError(
        'invalid',
        `durable needs "${name} ${wanted}", and this server has "${name} ${found}".`,
      );
    }
  }
}
