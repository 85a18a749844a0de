import type { Cancel } from '../../../src/leasing/runtime.ts';
import { type Unreachable, unreachable } from '../../../src/leasing/transport.ts';
import { duration } from '../../../src/protocol/text.ts';
import type { Endpoint } from './endpoint.ts';

/** How many times a wait for a reply may start over because this process was too busy to listen. */
const MAX_RESTARTS = 3;

interface Watch {
  /** Absent for a probe, which concerns no key. */
  key?: string;
  /** After this many timeouts with no progress, the connection is given up even though the key answers on others. */
  stallTimeouts: number;
  progressAtMs?(): number;
}

/** Calls `fail` if a reply that is due does not come. A key that answers on any connection is slow, but not silent. */
export function watchSilence(endpoint: Endpoint, watch: Watch, fail: (failure: Unreachable) => void): Cancel {
  const { timeoutMs, url } = endpoint;
  const { clock } = endpoint.host;
  let sinceMs = clock.nowMs();
  // One long timer could come due just as a pause ends, and seem on time. Short ones show any long pause.
  const intervalMs = timeoutMs / 4;
  let dueAtMs = sinceMs + intervalMs;
  let restarts = 0;
  let cancel = clock.after(intervalMs, check);

  function check(): void {
    const nowMs = clock.nowMs();
    // Timers run before sockets are read. After a pause, the reply may be here unread, or the request unsent.
    if (nowMs - dueAtMs > intervalMs && restarts++ < MAX_RESTARTS) sinceMs = nowMs;
    const heardAtMs =
      watch.key === undefined ? sinceMs : Math.max(sinceMs, endpoint.heard.lastAtMs(watch.key));
    const silentAtMs = heardAtMs + timeoutMs;
    const stalledAtMs =
      Math.max(sinceMs, watch.progressAtMs?.() ?? sinceMs) + watch.stallTimeouts * timeoutMs;

    if (nowMs >= silentAtMs) fail(unreachable(`${url} said nothing for ${duration(timeoutMs)}.`, 'silent'));
    else if (nowMs >= stalledAtMs) fail(unreachable(`A connection to ${url} stalled.`, 'stalled'));
    else {
      if (heardAtMs > sinceMs) restarts = 0;
      dueAtMs = Math.min(silentAtMs, stalledAtMs, nowMs + intervalMs);
      cancel = clock.after(dueAtMs - nowMs, check);
    }
  }

  return () => cancel();
}
