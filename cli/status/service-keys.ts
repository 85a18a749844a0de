import { edge } from '../../sdk/index.ts';
import { errorOf } from '../../src/leasing/errors.ts';
import { messageOf } from '../../src/protocol/lock-error.ts';
import { isFailure } from '../../src/protocol/messages.ts';
import { readMessage } from '../../src/protocol/replies.ts';
import type { BusyKeys } from '../../src/server/board/busy-key.ts';
import { CommandError, EXIT } from '../exit.ts';
import type { Filter, Listing } from './listing.ts';

type ServiceLogin = { url: string; token: string };

/** To find an owner's keys, a service on Cloudflare may have to ask each of them. */
const TIMEOUT_MS = 30_000;

export async function listOnService(
  service: ServiceLogin,
  { prefix, start, owner }: Filter,
): Promise<Listing> {
  // Refuses a bad URL or token in the words of every other command.
  edge(service);
  const url = service.url.replace(/\/+$/, '');
  const query = new URLSearchParams({ prefix: prefix + start, ...(owner !== undefined && { owner }) });
  let text: string;
  try {
    const response = await fetch(`${url}/v1/keys?${query}`, {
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
