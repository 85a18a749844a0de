import { edge } from '../sdk/index.ts';
import { errorOf } from '../src/leasing/errors.ts';
import { messageOf } from '../src/protocol/lock-error.ts';
import { isFailure } from '../src/protocol/messages.ts';
import { readMessage } from '../src/protocol/replies.ts';
import type { BusyKeys } from '../src/server/board/busy-key.ts';
import { CommandError, EXIT } from './exit.ts';
import { shortDuration, table } from './table.ts';
import { quoted } from './terminal.ts';

const TIMEOUT_MS = 10_000;

/** Lists the keys that start with `start`, as a client with this `prefix` names them. */
export async function listBusyKeys(
  service: { url: string; token: string },
  prefix: string,
  start = '',
): Promise<Omit<BusyKeys, 'status'>> {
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

export function describeBusyKeys({ keys, full }: Omit<BusyKeys, 'status'>): string {
  const rows = keys.map((each) => [
    each.waiting,
    each.waiting > 0 ? shortDuration(each.waitedMs) : '-',
    each.holding,
    shortDuration(each.heldMs),
    each.owner ?? '-',
    `${quoted(each.key)}${each.stale ? ' (not answering)' : ''}`,
  ]);
  const list =
    rows.length > 0
      ? table([['WAITING', 'WAITED', 'HOLDING', 'HELD', 'HOLDER', 'KEY'], ...rows])
      : `No key is ${full ? 'listed' : 'busy'}.`;
  return full ? `${list}\n\nThe board is full, or was: keys with shorter queues may be missing.` : list;
}
