import { type Failure, HTTP_CODES, isAcquire } from '../../../protocol/messages.ts';
import { log, rationed } from '../../../server/log.ts';
import type { KeyNamespace } from '../../../server/placement.ts';
import { HOW_TO_RAISE, mostKeys } from './file-budget.ts';
import type { Purpose } from './ledger.ts';
import { ledger, openFileLimit } from './shared.ts';

const POLL_MS = 5;
const LONGEST_WAIT_MS = 5000;

const logRefusal = rationed(log, Date.now);

/** The status is not `unavailable`, which would send clients to their fallback while others hold keys here. */
function refusal(what: string): Response {
  const limit = `the service's limit of ${openFileLimit} open files allows ${mostKeys(openFileLimit)} keys in use`;
  const failure: Failure = {
    status: 'queue_full',
    message: `There is no room for ${what}: ${limit}, and fewer if they have waiters. ${HOW_TO_RAISE}`,
  };
  logRefusal({ event: 'refused', ...failure });
  return Response.json(failure, { status: HTTP_CODES.queue_full, headers: { 'cache-control': 'no-store' } });
}

function purposeOf({ body }: RequestInit): Purpose {
  if (typeof body !== 'string') return 'socket';
  return isAcquire(JSON.parse(body)) ? 'acquire' : 'other';
}

/** Returns a refusal, or nothing once the request may go on. */
async function enter(id: string, init: RequestInit): Promise<Response | undefined> {
  const purpose = purposeOf(init);
  let verdict = ledger.enter(id, purpose);
  for (const giveUpAtMs = Date.now() + LONGEST_WAIT_MS; verdict === 'wait' && Date.now() < giveUpAtMs; ) {
    await scheduler.wait(POLL_MS);
    verdict = ledger.enter(id, purpose);
  }
  if (verdict === 'wait' && purpose === 'other') throw new Error('No file descriptor came free in time.');
  if (verdict === 'go') return undefined;
  return refusal(verdict === 'too many sockets' ? 'another socket' : 'another key');
}

/** The keys' namespace, behind a gate that keeps the open files within the limit. */
export function gated(locks: DurableObjectNamespace): KeyNamespace {
  return {
    getByName(key, options) {
      const stub = locks.getByName(key, options as DurableObjectNamespaceGetDurableObjectOptions);
      return { fetch: async (url, init) => (await enter(stub.id.toString(), init)) ?? stub.fetch(url, init) };
    },
  };
}
