import { setTimeout as sleep } from 'node:timers/promises';
import { KeyState } from '../../../src/core/key-state.ts';
import { step } from '../../../src/core/step.ts';
import type { Clock } from '../../../src/leasing/clock.ts';
import { errorOf } from '../../../src/leasing/errors.ts';
import type { ListedKey } from '../backend.ts';
import { failureOf, isBusy } from './faults.ts';
import { advance } from './file-time.ts';
import { readMeta } from './format.ts';
import type { Host } from './host.ts';
import { SqliteKeyTable } from './key-table.ts';
import { RecordTable } from './record-table.ts';
import type { SqliteSource } from './source.ts';

/** Even a reader is turned away while another process opens or closes the file. */
const BUSY_PAUSE_MS = 20;
const BUSY_TRIES = 100;

/** Reads the keys that are in use or capped, all at one moment. It changes none. */
export async function* listFile(source: SqliteSource, host: Host, clock: Clock): AsyncIterable<ListedKey> {
  for (let tries = 1; ; tries++) {
    try {
      yield* read(source, host, clock);
      return;
    } catch (error) {
      if (!isBusy(error) || tries === BUSY_TRIES) throw errorOf(failureOf(source.name, error));
    }
    await sleep(BUSY_PAUSE_MS);
  }
}

function read(source: SqliteSource, host: Host, clock: Clock): ListedKey[] {
  const { db, close } = source.open();
  try {
    return db.transaction('DEFERRED', () => {
      const meta = readMeta(db);
      advance(meta, host, clock);
      const nowMs = meta.now_ms;
      const records = new RecordTable(db, meta);
      const states = new Map(records.cappedKeys().map((key) => [key, new KeyState()]));
      for (const { key, state } of new SqliteKeyTable(db).inUse()) states.set(key, state);
      return [...states].map(([key, state]) => {
        state.records = records.get(key);
        // A deadline that has passed takes effect only at the next write, so this copy is stepped.
        step(state, { type: 'tick' }, { nowMs, isLive: () => true });
        return { key, state, nowMs };
      });
    });
  } finally {
    close();
  }
}
