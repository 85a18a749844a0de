import { setTimeout as sleep } from 'node:timers/promises';
import { onAbort } from '../../src/leasing/runtime.ts';
import { CommandError, EXIT } from '../exit.ts';
import { say } from '../terminal.ts';
import type { Workerd } from './workerd.ts';

/** A signal to the whole group may end workerd just before this process hears of it. */
const FIRST_PAUSE_MS = 50;
/** Holders lose their leases while nothing serves, so the pause stays well below the default TTL. */
const LONGEST_PAUSE_MS = 2000;
/** A workerd that has served this long starts the pauses afresh. */
const STEADY_MS = 10_000;
const MAX_FAILED_STARTS = 5;

export interface Supervision {
  start(port: number): Workerd;
  onListening(port: number, isFirst: boolean): void;
  stop: AbortSignal;
}

/** Starts workerd again, on the same port, whenever it ends. Returns once it has ended after `stop`. */
export async function keepRunning(
  askedPort: number,
  { start, onListening, stop }: Supervision,
): Promise<void> {
  let port: number | undefined;
  let pauseMs = FIRST_PAUSE_MS;
  let failedStarts = 0;
  while (!stop.aborted) {
    const startedAtMs = performance.now();
    const workerd = start(port ?? askedPort);
    const unlisten = onAbort(stop, workerd.stop);
    process.once('exit', workerd.stop);
    const listensOn = await workerd.listening;
    if (listensOn !== undefined) onListening(listensOn, port === undefined);
    port ??= listensOn;
    failedStarts = listensOn === undefined ? failedStarts + 1 : 0;
    const ending = await workerd.ended;
    unlisten();
    process.off('exit', workerd.stop);

    if (performance.now() - startedAtMs >= STEADY_MS) pauseMs = FIRST_PAUSE_MS;
    await sleep(pauseMs, undefined, { signal: stop }).catch(() => {});
    pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
    if (stop.aborted) return;
    if (port === undefined || failedStarts >= MAX_FAILED_STARTS) {
      const tries = port === undefined ? '' : ` in ${failedStarts} tries`;
      throw new CommandError(`workerd could not start${tries} (${ending}).`, EXIT.unavailable);
    }
    say(`workerd ended unexpectedly (${ending}). Starting it again, with the leases that it stored.`);
  }
}
