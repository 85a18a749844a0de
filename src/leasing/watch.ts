import { hasCode } from '../protocol/lock-error.ts';
import type { Failure } from '../protocol/messages.ts';
import { reportIn } from '../protocol/replies.ts';
import { sleep } from './clock.ts';
import type { BackendContext } from './context.ts';
import { errorOf } from './errors.ts';
import type { Locker, ReportListener } from './locker.ts';
import { backOffMs } from './runtime.ts';
import { Abort, onAbort, type Signal } from './signal.ts';

/** Each pause is between half of this and all of it, so that the watches of a key spread out. */
const POLL_MS = 1000;
/** How often a backend that failed to push is given another try. */
const POLLS_PER_TRY = 30;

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

/** Listens while the backend pushes, and polls otherwise. After a break, the first poll that is answered reconnects. */
export async function pushOrPoll(
  context: BackendContext,
  locker: Pick<Locker, 'inspect'>,
  key: string,
  listener: ReportListener,
  signal: Signal,
): Promise<never> {
  const { runtime } = context;
  for (;;) {
    signal.throwIfAborted();
    let pollsLeft = POLLS_PER_TRY;
    const refusal = await listen(context, key, signal, (report) => {
      pollsLeft = 1;
      listener(report);
    });
    // The key has too many watches. The poll that follows any other end finds out whether the user must hear of it.
    if (refusal?.status === 'queue_full') throw errorOf(refusal);
    while (pollsLeft > 0) {
      await sleep(runtime.clock, backOffMs(runtime, 0, POLL_MS, POLL_MS), signal);
      // An outage may be why the backend did not push, so its end is a reason to try again.
      if (await poll(locker, key, listener)) pollsLeft--;
      else pollsLeft = 1;
    }
  }
}

/** Passes on what the key pushes, until the link closes or falls silent. It returns the key's refusal, if any. */
async function listen(
  { connector, sockets, liveness }: BackendContext,
  key: string,
  signal: Signal,
  listener: ReportListener,
): Promise<Failure | undefined> {
  const allKeys = sockets?.source.allKeys();
  const source = allKeys ?? sockets?.source.connector ?? connector;
  // A watch can poll, so like a holder it leaves room for the waiters.
  const unreserve = source.watch && (allKeys ? () => {} : sockets?.reserve('holder'));
  if (!source.watch || (sockets && !unreserve)) return undefined;

  const over = new Abort();
  const unlisten = onAbort(signal, () => over.abort());
  // The first status is due at once, and a pong after each ping.
  let dueSinceMs: number | undefined;
  const link = source.watch(key, {
    onMessage(message) {
      if (message.status !== 'ok') over.abort(message);
      else if (!over.aborted) listener(reportIn(message));
      dueSinceMs = undefined;
    },
    onPong() {
      dueSinceMs = undefined;
    },
    onClose: () => over.abort(),
  });
  liveness.expect({
    check(isHeartbeat) {
      if (over.aborted) return false;
      if (dueSinceMs !== undefined && (liveness.isLost(dueSinceMs) || liveness.isSilent(dueSinceMs))) {
        source.refresh?.(key);
        over.abort();
      } else if (dueSinceMs === undefined && isHeartbeat) {
        dueSinceMs = liveness.listeningMs();
        link.ping?.();
      }
      return true;
    },
  });
  dueSinceMs = liveness.listeningMs();

  const last = await new Promise((resolve) => onAbort(over, resolve));
  unlisten();
  unreserve?.();
  link.close(true);
  return last as Failure | undefined;
}
