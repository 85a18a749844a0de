/** How keys and the router reach the board. */

import type { Clock } from '../../leasing/clock.ts';
import type { Failure } from '../../protocol/messages.ts';
import type { KeyNamespace } from '../key/key-stubs.ts';
import { log } from '../log.ts';
import type { BusyKeys, Summary } from './busy-key.ts';

export type BoardRequest =
  { op: 'report'; key: string; summary: Summary | null } | { op: 'list'; prefix: string };

const TIMEOUT_MS = 5000;

/** It never rejects. The answer to a report has only its `status`. */
export async function callBoard(
  namespace: KeyNamespace | undefined,
  request: BoardRequest,
  clock: Clock,
): Promise<BusyKeys | Failure> {
  if (!namespace) return unavailable('The service has no BOARD binding. Bind BoardObject as BOARD');
  const timeout = new AbortController();
  const cancel = clock.after(TIMEOUT_MS, () => timeout.abort());
  try {
    const init = { method: 'POST', body: JSON.stringify(request), signal: timeout.signal };
    const response = await namespace.getByName('board').fetch('https://board-object/', init);
    return (await response.json()) as BusyKeys | Failure;
  } catch (error) {
    log({ event: 'error', error: `The board could not be reached: ${error}` });
    return unavailable("The board could not be reached. Try again, and see the service's log");
  } finally {
    cancel();
  }
}

function unavailable(cause: string): Failure {
  return {
    status: 'unavailable',
    message: `${cause}. Busy keys cannot be listed, but locks are not affected.`,
  };
}
