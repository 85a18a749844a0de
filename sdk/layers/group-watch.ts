import { sleep } from '../../src/leasing/clock.ts';
import type { Locker } from '../../src/leasing/locker.ts';
import type { Runtime } from '../../src/leasing/runtime.ts';
import { onAbort } from '../../src/leasing/signal.ts';
import { poll } from '../../src/leasing/watch.ts';

type Watch = Locker['watch'];

/** One change reaches the members one after another. This lets it arrive at all of them before the group is read. */
const SETTLE_MS = 100;
const RETRY_MS = 1000;

/**
 * Watches every member, and reads the whole group when any has news. The members' own reports are not joined,
 * because the last word of one that has gone down would count for ever.
 */
export function groupWatch(group: Pick<Locker, 'inspect'>, members: Watch[], { clock }: Runtime): Watch {
  return async (key, listener, signal) => {
    const stop = new AbortController();
    const unlisten = onAbort(signal, (reason) => stop.abort(reason));
    let hasNews = false;
    let wake: (() => void) | undefined;
    const hear = () => {
      hasNews = true;
      wake?.();
    };
    onAbort(stop.signal, hear);
    for (const watch of members) watch(key, hear, stop.signal).catch((error) => stop.abort(error));

    try {
      for (;;) {
        if (!hasNews) await new Promise<void>((resolve) => (wake = resolve));
        await sleep(clock, SETTLE_MS, stop.signal);
        hasNews = false;
        while (!(await poll(group, key, listener))) await sleep(clock, RETRY_MS, stop.signal);
      }
    } finally {
      stop.abort();
      unlisten();
    }
  };
}
