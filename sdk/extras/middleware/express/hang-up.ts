import type { Request, Response } from 'express';
import { onAbort } from '../../../../src/leasing/signal.ts';

/** A connection's requests share one listener, since Node prints a warning when it has more than ten. */
const closings = new WeakMap<Request['socket'], AbortSignal>();

function closingOf(connection: Request['socket']): AbortSignal {
  const known = closings.get(connection);
  if (known) return known;
  const closed = new AbortController();
  connection.once('close', () => closed.abort());
  closings.set(connection, closed.signal);
  return closed.signal;
}

/** Aborts when nobody waits for the response any more: its caller has gone, or it has been sent. */
export function hangUpOf(response: Response): AbortSignal {
  const hungUp = new AbortController();
  const abort = () => hungUp.abort();
  const connection = response.req.socket;
  // A response that waits behind another on its connection has no socket yet, and is not told when that closes.
  if (!response.socket) response.once('close', onAbort(closingOf(connection), abort));
  response.once('close', abort);
  if (response.destroyed || connection.destroyed) abort();
  return hungUp.signal;
}
