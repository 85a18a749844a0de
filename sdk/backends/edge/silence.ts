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
  /** Asks the key something harmless, on another connection. */
  http?: { check(key: string, afresh: boolean): Promise<ChannelReply> };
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
 * checks, it is `silent`. A key that is merely slow answers its checks slowly too.
 */
export function watchSilence(endpoint: Endpoint, watch: Watch, fail: (failure: Unreachable) => void): Cancel {
  // How many times a wait for a reply may start over because this process was too busy to listen.
  const MAX_RESTARTS = 3;
  const STALL_TIMEOUTS = 5;

  const { timeoutMs, url, heard } = endpoint;
  const { clock } = endpoint.host;
  // One long timer could come due just as a pause ends, and seem on time. Short ones show any long pause.
  const intervalMs = timeoutMs / 4;
  const silentMs = (watch.silentTimeouts ?? 1) * timeoutMs;
  let sinceMs = clock.nowMs();
  let dueAtMs = sinceMs + intervalMs;
  let restarts = 0;
  let unansweredChecks = 0;
  let verdict: Unreachable | undefined;
  let verdictAtMs = 0;
  let cancel = clock.after(intervalMs, tick);

  function tick(): void {
    const nowMs = clock.nowMs();
    // Timers run before sockets are read. After a pause, the reply may be here unread, or the request unsent.
    if (nowMs - dueAtMs > intervalMs && restarts++ < MAX_RESTARTS) sinceMs = nowMs;
    const progressAtMs = Math.max(sinceMs, watch.progressAtMs?.() ?? sinceMs);
    const quietMs = nowMs - progressAtMs;
    const keyQuietMs = nowMs - Math.max(sinceMs, heard.lastAtMs(watch.key));
    if (verdict && progressAtMs > verdictAtMs) verdict = undefined;
    if (keyQuietMs < nowMs - sinceMs) restarts = 0;

    if (verdict && nowMs - verdictAtMs > intervalMs / 2 && quietMs > (watch.slowMs ?? 0)) fail(verdict);
    else if (keyQuietMs >= silentMs)
      fail(verdict ?? unreachable(`${url} said nothing for ${duration(timeoutMs)}.`, 'silent'));
    else if (quietMs >= (watch.stallTimeouts ?? STALL_TIMEOUTS) * timeoutMs) fail(stalled(url));
    else {
      dueAtMs = nowMs + Math.min(intervalMs, silentMs - keyQuietMs);
      cancel = clock.after(dueAtMs - nowMs, tick);
      if (keyQuietMs < intervalMs / 2 && quietMs < timeoutMs) return;
      void watch.http?.check(watch.key, unansweredChecks++ > 0).then((reply) => {
        unansweredChecks--;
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
