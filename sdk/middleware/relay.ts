import { onAbort, sleep, systemClock } from '../../src/leasing/runtime.ts';

/** Reading this far ahead finds the end of a short body even if nobody ever reads it, as in many tests. */
const READ_AHEAD_CHUNKS = 16;
/** A body that nobody has read for this long was dropped, for example by another middleware. */
const STALL_MS = 30_000;

/**
 * Passes a response's body on, and tells when its writer has finished: `ended` is true if it finished well.
 *
 * When the reader goes away, this calls `hangUp` and reads on until `givenUp` aborts. To cancel the source at once
 * would not stop the code that writes to it, and would hide the moment when that code is done.
 */
export function relay(
  source: ReadableStream<Uint8Array>,
  hangUp: () => void,
  givenUp: AbortSignal,
): { body: ReadableStream<Uint8Array>; ended: Promise<boolean> } {
  const reader = source.getReader();
  let output: ReadableStreamDefaultController<Uint8Array> | undefined;
  let wake = () => {};

  function disconnect(reason: unknown): void {
    output?.error(reason);
    output = undefined;
    hangUp();
    wake();
  }

  const body = new ReadableStream<Uint8Array>(
    {
      start(controller) {
        output = controller;
      },
      pull: () => wake(),
      cancel: disconnect,
    },
    { highWaterMark: READ_AHEAD_CHUNKS },
  );

  async function waitForRoom(): Promise<void> {
    // Discarding pauses for a timer, so that an endless source cannot starve the process.
    if (!output) return sleep(systemClock, 0);
    if (output.desiredSize) return;
    const cancel = systemClock.after(STALL_MS, () => disconnect(new Error('Nobody read the response.')));
    await new Promise<void>((resolve) => {
      wake = resolve;
    });
    cancel();
  }

  async function copy(): Promise<boolean> {
    try {
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        output?.enqueue(chunk.value);
        await waitForRoom();
      }
      output?.close();
      return output !== undefined;
    } catch (error) {
      output?.error(error);
      return false;
    }
  }

  onAbort(givenUp, (reason) => {
    disconnect(reason);
    reader.cancel(reason).catch(() => {});
  });
  return { body, ended: copy() };
}
