import { sleep, systemClock } from '../../../../src/leasing/clock.ts';
import { onAbort, type Signal } from '../../../../src/leasing/signal.ts';
import type { Recording } from '../idempotency/recording.ts';

/** Reading this far ahead finds the end of a short body even if nobody ever reads it, as in many tests. */
const READ_AHEAD_CHUNKS = 16;
/** A body that nobody has read for this long was dropped, for example by another middleware. */
const STALL_MS = 30_000;

interface Relay {
  body: ReadableStream<Uint8Array>;
  /** Resolves when the source's writer has finished, with true if it finished well and somebody is reading. */
  ended: Promise<boolean>;
  /** Ends `body`, or fails it. Until then its reader cannot tell that it is complete. */
  finish(error?: unknown): void;
}

/**
 * Passes a response's body on, and tells when its writer has finished.
 *
 * When the reader goes away, this calls `hangUp` and reads on until `lost` aborts. That is how it differs from
 * `lease.holdFor`, which cancels the source and releases. Hono's `stream` goes on running its callback after a
 * cancel, so that would free the key under the writer.
 */
export function relay(response: Response, hangUp: () => void, lost: Signal, recording?: Recording): Relay {
  const reader = (response.body as ReadableStream<Uint8Array>).getReader();
  // A caller who knows the body's length needs no end to see that it is complete, so the last chunk waits too.
  let bytesLeft = Number(response.headers.get('content-length') ?? Infinity);
  const lastChunks: Uint8Array[] = [];
  let failure: { error: unknown } | undefined;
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
        recording?.write(chunk.value);
        bytesLeft -= chunk.value.length;
        // A body that runs past its length, as a decoded one from `fetch` does, is passed on as it comes.
        if (bytesLeft < 0) for (const held of lastChunks.splice(0)) output?.enqueue(held);
        if (bytesLeft === 0) lastChunks.push(chunk.value);
        else output?.enqueue(chunk.value);
        await waitForRoom();
      }
      return output !== undefined;
    } catch (error) {
      failure = { error };
      recording?.fail();
      return false;
    }
  }

  function finish(error?: unknown): void {
    if (failure || error) output?.error(failure ? failure.error : error);
    else {
      for (const chunk of lastChunks) output?.enqueue(chunk);
      output?.close();
    }
    output = undefined;
  }

  const unlisten = onAbort(lost, (reason) => {
    disconnect(reason);
    reader.cancel(reason).catch(() => {});
  });
  return { body, ended: copy().finally(unlisten), finish };
}
