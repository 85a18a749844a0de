// workerd runs the router and every object in one isolate, so a module's variables are common to them all.
// That is not so on Cloudflare, which is one reason why nothing in this folder is deployed there.
import { env } from 'cloudflare:workers';
import type { Env } from '../../../server/http/router.ts';
import { DroppedAlarms } from './dropped-alarms.ts';
import { fileBudget } from './file-budget.ts';
import { Ledger } from './ledger.ts';

export interface LocalEnv extends Env {
  LOCKS: DurableObjectNamespace;
  JANITOR: DurableObjectNamespace;
  /** The folder that has the files of the keys' objects. GET lists it, and DELETE removes a file. */
  KEY_FILES: Fetcher;
  OPEN_FILE_LIMIT: string;
  ALARMS_DROPPED: 'true' | 'false';
}

export const openFileLimit = Number((env as LocalEnv).OPEN_FILE_LIMIT);
export const ledger = new Ledger(fileBudget(openFileLimit));
export const droppedAlarms = new DroppedAlarms((env as LocalEnv).ALARMS_DROPPED === 'true');
