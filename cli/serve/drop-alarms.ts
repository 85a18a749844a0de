import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DROPPED_ALARMS_FILE } from '../../src/hosts/cloudflare/local/dropped-alarms.ts';
import { FILES_PER_OBJECT, fileBudget } from '../../src/hosts/cloudflare/local/file-budget.ts';
import { KEY_FOLDER } from './config.ts';

const SCHEDULE_FILE = 'metadata.sqlite';

/**
 * Drops workerd's schedule of the keys' alarms if they could not all go off at once; dropped-alarms.ts says why.
 * Returns whether any alarms are missing, now or from an earlier start. workerd must not be running.
 */
export function dropAlarmsIfTooMany(openFileLimit: number): boolean {
  const marker = join(KEY_FOLDER, DROPPED_ALARMS_FILE);
  const objects = readdirSync(KEY_FOLDER).filter((name) => name.endsWith('.sqlite')).length;
  if (objects * FILES_PER_OBJECT <= fileBudget(openFileLimit).inUse && !existsSync(marker)) return false;
  writeFileSync(marker, '', { flush: true });
  for (const suffix of ['', '-wal', '-shm'])
    rmSync(join(KEY_FOLDER, SCHEDULE_FILE + suffix), { force: true });
  return true;
}
