import type { NextFunction, Request, Response } from 'express';
import { callback, parse } from '../../../../src/protocol/schema.ts';
import type { Lease, MultiLease } from '../../../client/lease.ts';
import type { Locks } from '../../../client/locks.ts';
import { REFUSAL } from '../answers.ts';
import { createGuard, type Hold } from '../guard.ts';
import type { LeaseFor, OptionsFor, RequestKey } from '../options.ts';
import { ResponseGate } from './gate.ts';
import { callHandler, type Handler, runHandler } from './handler.ts';
import { hangUpOf } from './hang-up.ts';
import { send } from './send.ts';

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

const passOn: Handler = (_request, _response, next) => next();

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
  const guard = createGuard(locks, options);
  const handler = parse(callback<Handler>(), given, 'handler');

  return (request: Request, response: Response, next: NextFunction) => {
    const hungUp = hangUpOf(response);
    let leaveGate: ((loss?: unknown) => void) | undefined;

    async function handle(hold: Hold<Lease | MultiLease>): Promise<void> {
      // Another middleware, such as a timeout, has answered while the request waited.
      if (response.writableEnded) return;
      const gate = ResponseGate.of(response);
      const leave = gate.enter(hold, next);
      leaveGate = leave;
      response.locals.lease = hold.lease as Lease;
      await runHandler(handler, { request, response, next, hungUp, hold, gate, leave });
    }

    guard(request, hungUp, handle)
      .then((outcome) => {
        leaveGate?.();
        if (outcome === 'skipped') callHandler(handler, request, response, next);
        if (outcome === 'refused') send(response, REFUSAL);
      })
      .catch((error) => (leaveGate ?? next)(error));
  };
}
