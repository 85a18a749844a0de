import type { NextFunction, Request, Response } from 'express';
import { onAbort } from '../../src/leasing/runtime.ts';
import type { Lease } from '../client/lease.ts';
import type { Locks } from '../client/locks.ts';
import { createGuard, type LockOptions, REFUSAL } from './guard.ts';

declare global {
  namespace Express {
    interface Locals {
      /** The request's lease, in the handlers that come after `lock`. */
      lease: Lease;
    }
  }
}

/** It is generic so that the route's other handlers keep the parameters that Express infers from the path. */
type Middleware = <Params>(request: Request<Params>, response: Response, next: NextFunction) => void;

/** Express middleware that holds a request's key until its response has ended. The lease is `res.locals.lease`. */
export function lock<Params = Record<string, string>>(
  locks: Locks,
  options: LockOptions<Request<Params>>,
): Middleware {
  const guard = createGuard(locks, options);
  return (request, response, next) => {
    guard(request as unknown as Request<Params>, hangUpOf(response), (lease) => handle(response, lease, next))
      .then((isHandled) => {
        if (isHandled || response.headersSent) return;
        response.status(REFUSAL.status).set(REFUSAL.headers).send(REFUSAL.body);
      })
      .catch(next);
  };
}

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

function hangUpOf(response: Response): AbortSignal {
  const hungUp = new AbortController();
  const abort = () => hungUp.abort();
  const connection = response.req.socket;
  // A response that waits behind another on its connection has no socket yet, and is not told when that closes.
  if (!response.socket) response.once('close', onAbort(closingOf(connection), abort));
  response.once('close', abort);
  if (response.destroyed || connection.destroyed) abort();
  return hungUp.signal;
}

/**
 * `next()` does not wait for the handler, and no event follows a hang-up. The call to `end` is the one sign that
 * the handler has finished.
 */
function handle(response: Response, lease: Lease, next: NextFunction): Promise<void> {
  return new Promise((resolve) => {
    const { end } = response;
    response.end = (...args: unknown[]) => {
      const result = Reflect.apply(end, response, args);
      resolve();
      return result;
    };
    response.locals.lease = lease;
    next();
  });
}
