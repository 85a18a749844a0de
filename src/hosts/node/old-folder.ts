/**
 * Format 1 of the data folder, in which workerd kept a SQLite file for each key. No row names its key, and the
 * file's name is a digest. So its holders are imported under that name, and found when the key is next used.
 *
 * The import comes before the service listens. If it is killed, the next start imports again.
 */
import { createHash, createHmac } from 'node:crypto';
import { existsSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { deserialize } from 'node:v8';
import { type Holder, minHoldEndMs } from '../../core/key-state.ts';
import { messageOf } from '../../protocol/lock-error.ts';
import { HolderTable } from '../../server/key/holder-table.ts';
import { syncFolder } from './sync-folder.ts';

const OBJECTS = 'objects';
const RETIRED = 'objects.imported';
const NAMESPACE = 'herdlock-LockObject';
const OTHER_FILES = ['workerd.capnp', 'workerd.pid'];

const SECRET = createHash('sha256').update(NAMESPACE).digest();

interface OldKey {
  name: string;
  lastFence: number;
  holders: Holder[];
  /** When the last holder's share is free. */
  untilMs: number;
}

/** The first half of the name that workerd gave the key's file. The second half only signs the first. */
export function objectNameOf(key: string): string {
  return createHmac('sha256', SECRET).update(key).digest('hex').slice(0, 32);
}

/** Returns nothing if the folder is not in format 1. */
export function readOldFolder(folder: string): OldKey[] | undefined {
  if (!statSync(join(folder, OBJECTS), { throwIfNoEntry: false })?.isDirectory()) return undefined;
  const keys = join(folder, OBJECTS, NAMESPACE);
  const files = existsSync(keys)
    ? readdirSync(keys).filter((name) => /^[0-9a-f]{64}\.sqlite$/.test(name))
    : [];
  return files.map((file) => {
    try {
      const { lastFence, holders: stored } = storedIn(join(keys, file));
      const holders = [...stored];
      const ends = holders.map((holder) =>
        Math.max(holder.ended ? 0 : holder.expiresAtMs, minHoldEndMs(holder)),
      );
      return { name: file.slice(0, 32), lastFence, holders, untilMs: Math.max(0, ...ends) };
    } catch (error) {
      throw new Error(`${OBJECTS}/${NAMESPACE}/${file} could not be imported: ${messageOf(error)}`);
    }
  });
}

function storedIn(path: string): HolderTable['stored'] {
  const db = new DatabaseSync(path, { readOnly: true });
  try {
    const hasRows = db.prepare("SELECT 1 FROM sqlite_schema WHERE name = '_cf_KV'").get();
    const rows = hasRows ? db.prepare('SELECT key, value FROM _cf_KV').all() : [];
    const list = () =>
      rows.map(({ key, value }): [string, unknown] => [key as string, deserialize(value as Uint8Array)]);
    return new HolderTable({ list, put() {}, transaction() {} }).stored;
  } finally {
    db.close();
  }
}

/**
 * Follows a durable import. An earlier release would find no leases here and grant their keys again, so a file
 * takes the place of the folder that it needs, and it cannot start.
 */
export function retireOldFolder(folder: string, wasImported: boolean): void {
  const [objects, retired] = [join(folder, OBJECTS), join(folder, RETIRED)];
  if (wasImported) {
    rmSync(retired, { recursive: true, force: true });
    renameSync(objects, retired);
  }
  if (!existsSync(objects)) {
    writeFileSync(objects, 'This file keeps releases of Herdlock that ran on workerd out of this folder.\n');
    syncFolder(folder);
  }
  // Requests need not wait for this, and the next start goes on with what is left.
  for (const name of [RETIRED, ...OTHER_FILES])
    rm(join(folder, name), { recursive: true, force: true }).catch(() => {});
}
