import type { NextFunction, Request, Response } from 'express';
import { callback, parse } from '../../../../src/protocol/schema.ts';
import type { Locks } from '../../../client/locks.ts';
import type { Attempt } from '../../../client/once.ts';
import type { Hold } from '../guard.ts';
import { createIdempotencyGuard, type IdempotentOptions } from '../idempotency/guard.ts';
import type { Recording } from '../idempotency/recording.ts';
import type { RequestView } from '../idempotency/request.ts';
import { ResponseGate } from './gate.ts';
import { callHandler, type Handler, isError, runHandler } from './handler.ts';
import { hangUpOf } from './hang-up.ts';
import type { Middleware } from './lock.ts';
import { recordResponse } from './record.ts';
import { bodyOf } from './request-body.ts';
import { send } from './send.ts';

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
  const guard = createIdempotencyGuard(locks, options);
  const handler = parse(callback<Handler>(), given, 'handler');

  return (request: Request, response: Response, next: NextFunction) => {
    const hungUp = hangUpOf(response);
    let leaveGate: ((error?: unknown) => void) | undefined;

    async function handle(hold: Hold<Attempt>, recording: Recording): Promise<void> {
      // Another middleware, such as a timeout, has answered while the request waited.
      if (response.writableEnded) return;
      const gate = ResponseGate.of(response);
      const leave = gate.enter(hold, next);
      leaveGate = leave;
      recordResponse(response, recording);
      response.locals.idempotency = hold.lease;
      // The answer of the application's error handler is not stored, whatever its status.
      const noteFailure = (error?: unknown) => {
        if (isError(error)) recording.fail();
        next(error);
      };
      await runHandler(handler, { request, response, next: noteFailure, hungUp, hold, gate, leave });
    }

    guard(request, viewOf(request), hungUp, handle)
      .then((outcome) => {
        leaveGate?.();
        if (outcome === 'skipped') callHandler(handler, request, response, next);
        else if (outcome !== 'handled') send(response, outcome);
      })
      .catch((error) => (leaveGate ?? next)(error));
  };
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
