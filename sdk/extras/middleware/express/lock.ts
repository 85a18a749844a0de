import type { NextFunction, Request, Response } from 'express';
import type { Lease } from '../../../client/lease.ts';
import type { Locks } from '../../../client/locks.ts';
import { createGuard } from '../guard.ts';
import type { LeaseFor, OptionsFor, RequestKey } from '../options.ts';
import { guarded } from './guarded.ts';
import type { ExpressHandler } from './handler.ts';

declare global {
  namespace Express {
    interface Locals {
      /** The request's lease, in the handlers that run under `lock`. A request whose key is `null` has none. */
      lease: Lease;
    }
  }
}

/** It is generic so that the route's other handlers keep the parameters that Express infers from the path. */
export type Middleware = <Params>(request: Request<Params>, response: Response, next: NextFunction) => void;

type LockedHandler<Params, Key> = (
  request: Request<Params>,
  // biome-ignore lint/suspicious/noExplicitAny: these are Express's defaults for a body and for locals.
  response: Response<any, Record<string, any> & { lease: NonNullable<LeaseFor<Key>> }>,
  next: NextFunction,
) => unknown;

const passOn: ExpressHandler = (_request, _response, next) => next();

/**
 * Runs `handler` under a request's key, until it has finished and its response has ended. Without a handler, it
 * runs the rest of the route until the response has ended. The lease is `res.locals.lease`.
 */
export function lock<Params = Record<string, string>, Key extends RequestKey = string>(
  locks: Locks,
  options: OptionsFor<Request<Params>, Key>,
  handler?: LockedHandler<Params, Key>,
): Middleware;
export function lock(
  locks: Locks,
  options: OptionsFor<Request, RequestKey>,
  given: unknown = passOn,
): unknown {
  return guarded(createGuard(locks, options), 'lease', given);
}
