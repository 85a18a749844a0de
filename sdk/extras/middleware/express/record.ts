import type { Response } from 'express';
import type { Recording } from '../idempotency/recording.ts';

/** Copies a response as the handler writes it, which is before earlier middleware such as `compression` changes it. */
export function recordResponse(response: Response, recording: Recording): void {
  let isStreamed = false;

  function before(name: string, note: (...args: unknown[]) => void): void {
    const method = Reflect.get(response, name);
    Reflect.set(response, name, (...args: unknown[]) => {
      note(...args);
      return Reflect.apply(method, response, args);
    });
  }

  function begin(status: unknown = response.statusCode, headers?: unknown): void {
    recording.begin(Number(status), [...Object.entries(response.getHeaders()), ...entriesOf(headers)]);
  }

  function write(chunk: unknown, encoding: unknown): void {
    begin();
    if (chunk instanceof Uint8Array) recording.write(chunk);
    if (typeof chunk === 'string')
      recording.write(
        Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8'),
      );
  }

  /** A stream to a caller who has gone writes nothing, and the response has begun all the same. */
  function noteStream(): void {
    isStreamed = true;
    if (response.destroyed) begin();
    else response.once('close', () => begin());
  }

  before('writeHead', (status, ...rest) =>
    begin(
      status,
      rest.findLast((each) => typeof each === 'object'),
    ),
  );
  before('write', (chunk, encoding) => {
    isStreamed = true;
    write(chunk, encoding);
  });
  before('end', (chunk, encoding) => {
    write(chunk, encoding);
    recording.end(isStreamed ? 'streamed' : 'whole');
  });
  response.on('pipe', noteStream);
  before('sendFile', noteStream);
  // `pipeline` destroys the response with the error of its source, which a hang-up does not.
  before('destroy', (error) => error && !response.destroyed && recording.fail(true));
}

/** `writeHead` takes an object, a list of pairs, or a flat list of names and values. */
function entriesOf(headers: unknown): [string, unknown][] {
  if (!Array.isArray(headers)) return Object.entries(headers ?? {});
  if (Array.isArray(headers[0])) return headers;
  return headers.flatMap((name, at): [string, unknown][] => (at % 2 ? [] : [[name, headers[at + 1]]]));
}
