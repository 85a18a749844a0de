import type { Request } from 'express';
import { LockError } from '../../../../src/protocol/lock-error.ts';

/** Returns what stands for a request's body in its fingerprint, or nothing if that is over `maxBytes`. */
export async function bodyOf(request: Request, maxBytes: number): Promise<Blob | undefined> {
  const length = request.headers['transfer-encoding']
    ? undefined
    : Number(request.headers['content-length'] ?? 0);
  if (length === 0) return new Blob([]);
  if (!request.readableDidRead && !request.readableEnded) return peek(request, length, maxBytes);

  const { body } = request;
  if (body instanceof Uint8Array || typeof body === 'string')
    return new Blob([body as Uint8Array<ArrayBuffer> | string]);
  // Express 4's parsers leave `{}` for a type that they pass by.
  const isParsed = request.is(['json', '+json', 'urlencoded'])
    ? body !== undefined
    : Object.keys(body ?? {}).length > 0;
  // A form's parser keeps the files elsewhere, so two different uploads would look the same.
  if (!isParsed || request.is('multipart')) {
    throw new LockError(
      'invalid',
      'Earlier middleware has read the body, and req.body does not hold all of it. Run that middleware inside the handler of idempotent.',
    );
  }
  return new Blob([JSON.stringify(body, (_, value) => (typeof value === 'bigint' ? `${value}n` : value))]);
}

/** Reads the whole body and puts it back. It never reads past the last byte, which would end the stream for good. */
function peek(request: Request, length: number | undefined, maxBytes: number): Promise<Blob | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;

    function take(): void {
      while (request.readableLength > 0) {
        const chunk: Buffer = request.read(request.readableLength);
        chunks.push(chunk);
        size += chunk.length;
      }
      const isWhole = length === undefined ? request.complete : size >= length;
      if (!isWhole && size <= maxBytes) return;
      request.off('readable', take).off('close', fail);
      if (size > maxBytes) {
        // The rest is thrown away, so that the caller can finish sending and read the answer.
        request.on('data', () => {});
        resolve(undefined);
        return;
      }
      const body = Buffer.concat(chunks);
      request.unshift(body);
      resolve(new Blob([body]));
    }

    function fail(): void {
      reject(Object.assign(new Error('The caller hung up before the body was read.'), { status: 400 }));
    }

    if (request.destroyed) fail();
    else if (length === undefined && request.complete) take();
    else request.on('readable', take).on('close', fail);
  });
}
