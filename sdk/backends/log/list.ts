import type { Clock } from '../../../src/leasing/clock.ts';
import { errorOf } from '../../../src/leasing/errors.ts';
import { hasCode, LockError, messageOf } from '../../../src/protocol/lock-error.ts';
import type { ListedKey } from '../backend.ts';
import { damaged, keyIn, type Page, readPage } from './format.ts';
import { Replica } from './replica.ts';
import { wholeLog } from './store.ts';
import { type Destination, Stores } from './stores.ts';

/** How many names a store asks for at a time. */
export const LOGS_AT_ONCE = 1000;
/** Each read has its own timeout, so only a few may queue for a connection. */
const READS_AT_ONCE = 16;

/** Goes through a table in the order of its names. `read` returns up to `LOGS_AT_ONCE` of those after the given one. */
export async function* inBatches(read: (after: string) => Promise<string[]>): AsyncIterable<string[]> {
  // This sorts before every name. An empty string would be NULL under one of MySQL's modes.
  let after: string | undefined = '!';
  while (after) {
    const names: string[] = await read(after);
    yield names;
    after = names[LOGS_AT_ONCE - 1];
  }
}

export interface UnreadableLog {
  log: string;
  /** Absent if no part of the log still tells it. */
  key: string | undefined;
  problem: string;
}

/** A listing ends with this if it had to leave some logs out. It has given all the others by then. */
export class UnreadableLogs extends LockError {
  readonly logs: UnreadableLog[];

  constructor(logs: UnreadableLog[]) {
    super('invalid', `Some logs cannot be read: ${logs.length}.`);
    this.logs = logs;
  }
}

/** Replays every log of a database. It writes nothing. */
export async function* listLogs(destination: Destination, clock: Clock): AsyncIterable<ListedKey> {
  const stores = new Stores(destination, clock);
  const seen = new Set<string>();
  const unreadable: UnreadableLog[] = [];
  // The drivers' connections keep no process alive, since that is left to the timer of a call.
  const keepAlive = setInterval(() => {}, destination.timeoutMs);
  try {
    if (!stores.current.logs) throw new LockError('invalid', 'It cannot list its keys. Ask for one by name.');
    for await (const batch of stores.current.logs()) {
      const logs = batch.filter((log) => !seen.has(log) && seen.add(log));
      while (logs.length > 0) {
        const reads = logs.splice(0, READS_AT_ONCE).map((log) => read(stores, log));
        for (const result of await Promise.all(reads)) {
          if ('problem' in result) unreadable.push(result);
          else yield result;
        }
      }
    }
  } catch (error) {
    throw errorOf(stores.failureOf(error));
  } finally {
    clearInterval(keepAlive);
    await stores.close();
  }
  if (unreadable.length > 0) throw new UnreadableLogs(unreadable);
}

/** It rejects only if the database fails, as it then would for the other logs too. */
async function read(stores: Stores, log: string, isRepeat = false): Promise<ListedKey | UnreadableLog> {
  let text: string;
  try {
    text = await stores.exchange(wholeLog(log));
  } catch (error) {
    if (!stores.current.isDamage?.(error)) throw error;
    return { log, key: undefined, problem: damaged().message };
  }
  try {
    return replay(readPage(text));
  } catch (error) {
    // A compaction in the middle of a read can make a sound log seem to lack some entries.
    if (!isRepeat) return read(stores, log, true);
    return { log, key: keyIn(text, log), problem: messageOf(hasCode(error, 'invalid') ? error : damaged()) };
  }
}

function replay(page: Page): ListedKey {
  const replica = Replica.of(page);
  // A deadline that has passed takes effect only at the next entry, so this copy is given an empty one.
  const { position: previous, leadMs } = replica;
  const position = Math.max(previous, Math.round((page.nowMs + leadMs) * 1000));
  const entry = { format: replica.format, from: '', serial: 0, bell: 0, run: [] };
  replica.apply({ position, previous, dead: [], entry, bytes: 0, leadMs });
  return { key: replica.key, state: replica.state, nowMs: position / 1000 };
}
