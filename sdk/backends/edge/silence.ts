import { duration } from '../../../src/core/text.ts';
import { type Unreachable, unreachable } from '../../../src/leasing/link.ts';
import type { Cancel } from '../../../src/leasing/runtime.ts';
import type { Route } from './route.ts';

/** How many times a wait for a reply may start over because this process was too busy to listen. */
const MAX_EXCUSES = 3;

interface Watch {
  /** Absent for a probe, which concerns no key. */
  key?: string;
  /** After this many timeouts with no progress, the connection is given up even though the key answers on others. */
  stallTimeouts: number;
  progressAtMs?(): number;
}

/** Watches while a reply is due. A key that answers anyone is slow, not silent. */
export function watchSilence(route: Route, watch: Watch, fail: (failure: Unreachable) => void): Cancel {
  const { timeoutMs, url } = route;
  const { clock } = route.platform;
  let sinceMs = clock.nowMs();
  // One long timer could come due just as a pause ends, and seem on time. Short ones show any long pause.
  const lookMs = timeoutMs / 4;
  let dueAtMs = sinceMs + lookMs;
  let excuses = 0;
  let cancel = clock.after(lookMs, check);

  function check(): void {
    const nowMs = clock.nowMs();
    // Timers run before sockets are read. After a pause, the reply may be here unread, or the request unsent.
    if (nowMs - dueAtMs > lookMs && excuses++ < MAX_EXCUSES) sinceMs = nowMs;
    const heardAtMs = watch.key === undefined ? sinceMs : Math.max(sinceMs, route.heard.lastAtMs(watch.key));
    const silentAtMs = heardAtMs + timeoutMs;
    const stalledAtMs =
      Math.max(sinceMs, watch.progressAtMs?.() ?? sinceMs) + watch.stallTimeouts * timeoutMs;

    if (nowMs >= silentAtMs) fail(unreachable(`${url} said nothing for ${duration(timeoutMs)}.`, 'silent'));
    else if (nowMs >= stalledAtMs) fail(unreachable(`A connection to ${url} stalled.`, 'stalled'));
    else {
      if (heardAtMs > sinceMs) excuses = 0;
      dueAtMs = Math.min(silentAtMs, stalledAtMs, nowMs + lookMs);
      cancel = clock.after(dueAtMs - nowMs, check);
    }
  }

  return () => cancel();
}
