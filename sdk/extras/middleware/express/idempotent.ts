import type { NextFunction, Request, Response } from 'express';
import type { Locks } from '../../../client/locks.ts';
import type { Attempt } from '../../../client/once.ts';
import { createIdempotencyGuard, type IdempotentOptions } from '../idempotency/guard.ts';
import type { RequestView } from '../idempotency/request.ts';
import { guarded } from './guarded.ts';
import type { Middleware } from './lock.ts';
import { bodyOf } from './request-body.ts';

declare global {
  namespace Express {
    interface Locals {
      /** The run of a handler under `idempotent`. A request without the header has none. */
      idempotency?: Attempt;
    }
  }
}

/**
 * Runs `handler` until it has succeeded once for a caller's `Idempotency-Key`, and replays that response to every
 * repeat. The handler finds its attempt in `res.locals.idempotency`.
 */
export function idempotent<Params = Record<string, string>>(
  locks: Locks,
  options: IdempotentOptions<Request<Params>>,
  handler: (request: Request<Params>, response: Response, next: NextFunction) => unknown,
): Middleware;
export function idempotent(locks: Locks, options: IdempotentOptions<Request>, given: unknown): unknown {
  return guarded(createIdempotencyGuard(locks, options, viewOf), 'idempotency', given);
}

function viewOf(request: Request): RequestView {
  return {
    header: request.get('idempotency-key'),
    method: request.method,
    target: request.originalUrl,
    contentType: request.get('content-type'),
    body: (maxBytes) => bodyOf(request, maxBytes),
  };
}
