import { hasCode } from '../protocol/lock-error.ts';
import type { Locker, ReportListener } from './locker.ts';
import { backOffMs, type Runtime, type Signal, sleep } from './runtime.ts';
import type { Transport } from './transport.ts';

/** Reads a key's report for a watch. It returns whether the backend answered, and rejects if a retry cannot help. */
export async function poll(
  locker: Pick<Locker, 'inspect'>,
  key: string,
  listener: ReportListener,
): Promise<boolean> {
  try {
    listener(await locker.inspect(key));
    return true;
  } catch (error) {
    if (hasCode(error, 'unavailable', 'queue_full')) return false;
    throw error;
  }
}

/** Listens while the transport pushes, and polls otherwise. After a break, the first poll that is answered reconnects. */
export async function pushOrPoll(
  transport: Transport,
  locker: Locker & { runtime: Runtime },
  key: string,
  listener: ReportListener,
  signal: Signal,
): Promise<never> {
  // Each pause is between half of this and all of it, so that the watches of a key spread out.
  const POLL_MS = 1000;
  // How often a transport that failed to push is given another try.
  const POLLS_PER_TRY = 30;

  const { runtime } = locker;
  for (;;) {
    signal.throwIfAborted();
    let pollsLeft = POLLS_PER_TRY;
    await transport.watch?.(
      key,
      (report) => {
        pollsLeft = 1;
        listener(report);
      },
      signal,
    );
    while (pollsLeft > 0) {
      await sleep(runtime.clock, backOffMs(runtime, 0, POLL_MS, POLL_MS), signal);
      // An outage may be why the transport did not push, so its end is a reason to try again.
      if (await poll(locker, key, listener)) pollsLeft--;
      else pollsLeft = 1;
    }
  }
}
