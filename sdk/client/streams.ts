/** Reads each kind of stream in one way, and makes a new stream of the same kind. It knows nothing of leases. */
import type * as NodeStreams from 'node:stream';
import { LockError } from '../../src/protocol/lock-error.ts';

/** A stream, from the side of whoever reads it. */
export interface Reader {
  read(): Promise<{ done?: boolean; value?: unknown }>;
  /** Settles once the stream has cleaned up. */
  cancel(reason?: unknown): Promise<void>;
  /** Rejects if the stream fails, even while no read is pending. */
  closed?: Promise<unknown>;
}

/** Given the reader of a stream, returns the reader that the new stream is fed from. */
export type Wrap = (source: Reader) => Required<Reader>;

const hasMethod = (input: unknown, name: PropertyKey) => typeof Object(input)[name] === 'function';

/** Kinds are told by their members, because servers and polyfills bring classes of their own. */
export function wrapStream(input: unknown, wrap: Wrap): unknown {
  if (hasMethod(input, 'getReader')) return toWebStream(wrap(readerOf(input)));
  if (hasMethod(input, 'arrayBuffer') && 'status' in (input as object)) {
    const response = input as Response;
    if (!response.body) return response;
    const { url, redirected } = response;
    return Object.defineProperties(new Response(toWebStream(wrap(readerOf(response.body))), response), {
      url: { value: url },
      redirected: { value: redirected },
    });
  }
  const reader = wrap(readerOf(input));
  return hasMethod(input, 'pipe') ? toNodeStream(reader, input as NodeStreams.Readable) : toIterator(reader);
}

/** An import would keep a Worker or a browser from loading this file. */
function nodeStreams(): Pick<typeof NodeStreams, 'Readable' | 'promises'> {
  return process.getBuiltinModule('stream');
}

function readerOf(input: unknown): Reader {
  if (hasMethod(input, 'getReader')) {
    if ((input as ReadableStream).locked)
      throw new LockError('invalid', 'holdFor needs a stream that nothing else is reading.');
    return (input as ReadableStream).getReader();
  }
  if (!hasMethod(input, Symbol.asyncIterator) || (hasMethod(input, 'pipe') && !hasMethod(input, 'read')))
    throw new LockError('invalid', 'holdFor takes a Response, a readable stream or an async iterable.');
  const iterator = (input as AsyncIterable<unknown>)[Symbol.asyncIterator]();
  const read = async () => iterator.next();
  if (!hasMethod(input, 'pipe')) return { read, cancel: async () => void (await iterator.return?.()) };

  // The `return` of a Node stream's iterator would wait behind a pending read.
  const stream = input as NodeStreams.Readable;
  const closed = nodeStreams().promises.finished(stream, { writable: false });
  return {
    read,
    closed,
    cancel() {
      stream.destroy();
      return closed;
    },
  };
}

function toWebStream({ read, cancel, closed }: Required<Reader>): ReadableStream {
  return new ReadableStream(
    {
      start(controller) {
        closed.catch((error) => controller.error(error));
      },
      async pull(controller) {
        const { done, value } = await read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel,
    },
    { highWaterMark: 0 },
  );
}

function toNodeStream({ read, cancel, closed }: Required<Reader>, like: NodeStreams.Readable): unknown {
  const fail = (error: Error) => void stream.destroy(error);
  const stream: NodeStreams.Readable = new (nodeStreams().Readable)({
    objectMode: like.readableObjectMode,
    encoding: like.readableEncoding ?? undefined,
    read() {
      read()
        .then(({ done, value }) => stream.push(done ? null : value, like.readableEncoding ?? undefined))
        .catch(fail);
    },
    destroy(error, destroyed) {
      void cancel(error).then(() => destroyed(error));
    },
  });
  closed.catch(fail);
  // A stream that was dropped has no listener, and its failure must not end the process.
  return stream.on('error', () => {});
}

function toIterator({ read, cancel }: Required<Reader>): AsyncIterableIterator<unknown> {
  return {
    next: read as () => Promise<IteratorResult<unknown>>,
    async return(value) {
      await cancel();
      return { done: true, value };
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
