import { createLocks, edge } from '../../sdk/index.ts';
import { errorOf } from '../../src/leasing/errors.ts';
import { messageOf } from '../../src/protocol/lock-error.ts';
import { isFailure } from '../../src/protocol/messages.ts';
import { readMessage } from '../../src/protocol/replies.ts';
import { type BusyKeys, hasOwner } from '../../src/server/board/busy-key.ts';
import { CommandError, EXIT } from '../exit.ts';
import type { Filter, Listing } from './listing.ts';

type Service = { url: string; token: string };

const TIMEOUT_MS = 10_000;

async function askBoard(service: Service, prefix: string, start: string): Promise<Listing> {
  // Refuses a bad URL or token in the words of every other command.
  edge(service);
  const url = service.url.replace(/\/+$/, '');
  let text: string;
  try {
    const response = await fetch(`${url}/v1/keys?${new URLSearchParams({ prefix: prefix + start })}`, {
      headers: { authorization: `Bearer ${service.token}` },
      redirect: 'manual',
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch (error) {
    throw new CommandError(
      `Could not reach ${url}: ${messageOf((error as Error).cause ?? error)}.`,
      EXIT.unavailable,
    );
  }
  const reply = readMessage(text);
  if (reply && isFailure(reply)) throw errorOf(reply);
  const { keys, full = false } = (reply ?? {}) as Partial<BusyKeys>;
  if (Array.isArray(keys))
    return { keys: keys.map((each) => ({ ...each, key: each.key.slice(prefix.length) })), full };
  throw new CommandError(`${url} answered, but not as Herdlock does. Check the url.`, EXIT.unavailable);
}

export async function listOnService(service: Service, { prefix, start, owner }: Filter): Promise<Listing> {
  const { keys, full } = await askBoard(service, prefix, start);
  if (owner === undefined) return { keys, full };
  // The board names only one holder of each key, so the keys that have other owners are asked.
  const locks = createLocks({ backend: edge(service), prefix });
  const claimsOf = (key: string) =>
    locks.inspect(key).then(({ holders, waiters }) => [...holders, ...waiters]);
  const matches = await Promise.all(
    keys.map(
      async (busy) =>
        busy.owner?.startsWith(owner) ||
        ((busy.holding > 1 || busy.waiting > 0) && hasOwner(await claimsOf(busy.key), owner)),
    ),
  ).finally(() => locks.close());
  return { keys: keys.filter((_, index) => matches[index]), full };
}
