import { Abort, onAbort } from '../../src/leasing/signal.ts';
import type { KeyReport } from '../../src/protocol/messages.ts';
import { readOptions } from '../../src/protocol/schema.ts';
import type { ClientContext } from './context.ts';
import { watchOptions } from './options.ts';

/** Turns a locker's reports into an iterator. It keeps only the latest, and skips those with the same holders. */
export async function* watchKey(
  { locker, lifetime }: ClientContext,
  key: string,
  options: unknown,
): AsyncGenerator<KeyReport & { key: string }> {
  const { signal } = readOptions(watchOptions, options);
  const stop = new Abort();
  let unread: KeyReport | undefined;
  let lastFences: string | undefined;
  let wake: (() => void) | undefined;
  const hear = (report: KeyReport) => {
    unread = report;
    wake?.();
  };
  stop.listen(() => wake?.());

  lifetime
    .wait(signal, async (ended) => {
      onAbort(ended, (reason) => stop.abort(reason));
      // A watch outlasts any outage, so it starts with a call that fails if the backend was never there.
      hear(await locker.inspect(key));
      await locker.watch(key, hear, stop);
    })
    .catch((error) => stop.abort(error));

  try {
    for (;;) {
      stop.throwIfAborted();
      const report = unread;
      unread = undefined;
      const fences = report?.holders.map((holder) => holder.fence).join();
      // Only a reader that is waiting counts as a call, so that one that is busy does not hold up `close()`.
      if (!report) await lifetime.track(() => new Promise<void>((resolve) => (wake = resolve)));
      else if (fences !== lastFences) {
        lastFences = fences;
        yield { key, ...report };
      }
    }
  } finally {
    stop.abort();
  }
}
