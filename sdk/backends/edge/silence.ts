import type { Cancel } from '../../../src/leasing/runtime.ts';
import {
  type ChannelReply,
  isUnreachable,
  type Unreachable,
  unreachable,
} from '../../../src/leasing/transport.ts';
import { duration } from '../../../src/protocol/text.ts';
import type { Endpoint } from './endpoint.ts';

interface Watch {
  key: string;
  http?: {
    /** Asks the key something harmless, on another connection. */
    check(key: string, silentSinceMs: number): Promise<ChannelReply>;
    /** When a check last got rid of old connections, which may have been dead. */
    readonly freshSinceMs?: number;
  };
  /** When this connection last brought a reply. */
  progressAtMs?(): number;
  /** How many timeouts the key may be silent for. Default 1. */
  silentTimeouts?: number;
  /** How long the reply may take on a connection that works. */
  slowMs?: number;
  /** The connection is given up after this many timeouts without progress, even if no check has got through. */
  stallTimeouts?: number;
}

export function stalled(url: string): Unreachable {
  return unreachable(`A connection to ${url} stalled.`, 'stalled');
}

/**
 * Watches a connection while a reply is due on it, and tells a dead connection from a dead service.
 *
 * When the reply is late, it checks the key over another connection. If that check is answered and the reply
 * still does not come, only this connection has `stalled`. If the check is refused, the request fails in the same
 * way, and is retried like any other. If nothing at all is heard from the key for `timeoutMs`, in spite of the
 * checks, it is `silent`. Checks that went on old connections prove nothing, so new ones get a whole timeout.
 * A key that is merely slow answers its checks slowly too.
 */
export function watchSilence(endpoint: Endpoint, watch: Watch, fail: (failure: Unreachable) => void): Cancel {
  // How many times a wait for a reply may start over because this process was too busy to listen.
  const MAX_RESTARTS = 3;
  const STALL_TIMEOUTS = 5;

  const { timeoutMs, url, heard } = endpoint;
  const { clock } = endpoint.host;
  // One long timer could come due just as a pause ends, and seem on time. Short ones show any long pause.
  const intervalMs = timeoutMs / 4;
  const { key, http, silentTimeouts = 1, stallTimeouts = STALL_TIMEOUTS, slowMs = 0 } = watch;
  let sinceMs = clock.nowMs();
  let dueAtMs = sinceMs + intervalMs;
  let restarts = 0;
  let freshSinceMs = 0;
  let verdict: Unreachable | undefined;
  let verdictAtMs = 0;
  let cancel = clock.after(intervalMs, tick);

  function tick(): void {
    const nowMs = clock.nowMs();
    // Timers run before sockets are read. After a pause, the reply may be here unread, or the request unsent.
    if (nowMs - dueAtMs > intervalMs && restarts++ < MAX_RESTARTS) sinceMs = nowMs;
    const progressAtMs = Math.max(sinceMs, watch.progressAtMs?.() ?? 0);
    const quietMs = nowMs - progressAtMs;
    const silentSinceMs = Math.max(sinceMs, heard.lastAtMs(key));
    // Only the first change of connections in a silence gives it more time, or it might never end.
    if (freshSinceMs <= silentSinceMs) freshSinceMs = http?.freshSinceMs ?? 0;
    const leftMs = Math.max(silentSinceMs + silentTimeouts * timeoutMs, freshSinceMs + timeoutMs) - nowMs;
    if (verdict && progressAtMs > verdictAtMs) verdict = undefined;
    if (silentSinceMs > sinceMs) restarts = 0;

    if (verdict && nowMs - verdictAtMs > intervalMs / 2 && quietMs > slowMs) fail(verdict);
    else if (leftMs <= 0)
      fail(verdict ?? unreachable(`${url} said nothing for ${duration(timeoutMs)}.`, 'silent'));
    else if (quietMs >= stallTimeouts * timeoutMs) fail(stalled(url));
    else {
      dueAtMs = nowMs + Math.min(intervalMs, leftMs);
      cancel = clock.after(dueAtMs - nowMs, tick);
      if (nowMs - silentSinceMs < intervalMs / 2 && quietMs < timeoutMs) return;
      void http?.check(key, silentSinceMs).then((reply) => {
        // The check proves nothing against a connection that has brought a reply since it was sent.
        if ((watch.progressAtMs?.() ?? 0) > nowMs) return;
        if (verdict || (isUnreachable(reply) && reply.kind)) return;
        verdict = isUnreachable(reply) ? reply : stalled(url);
        verdictAtMs = clock.nowMs();
      });
    }
  }

  return () => cancel();
}
