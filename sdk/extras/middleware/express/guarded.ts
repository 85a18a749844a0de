import type { Request } from 'express';
import { callback, parse } from '../../../../src/protocol/schema.ts';
import type { Guard, Hold } from '../guard.ts';
import type { Recording } from '../idempotency/recording.ts';
import { ResponseGate } from './gate.ts';
import { callHandler, type ExpressHandler, isError, runHandler } from './handler.ts';
import { hangUpOf } from './hang-up.ts';
import { recordResponse } from './record.ts';
import { send } from './send.ts';

/** Returns the middleware that runs a handler under `guard`. The handler finds its lease in `res.locals[local]`. */
export function guarded(guard: Guard<Request>, local: string, given: unknown): ExpressHandler {
  const handler = parse(callback<ExpressHandler>(), given, 'handler');

  return (request, response, next) => {
    const hungUp = hangUpOf(response);
    let leave: ((loss?: unknown) => void) | undefined;

    async function handle(hold: Hold, recording?: Recording): Promise<void> {
      // Another middleware, such as a timeout, has answered while the request waited.
      if (response.writableEnded) return;
      const gate = ResponseGate.of(response);
      leave = gate.enter(hold, next);
      if (recording) recordResponse(response, recording);
      response.locals[local] = hold.lease;
      // The answer of the application's error handler is not stored, whatever its status.
      const noteFailure = (error?: unknown) => {
        if (isError(error)) recording?.fail();
        next(error);
      };
      await runHandler(handler, { request, response, next: noteFailure, hungUp, hold, gate, leave });
    }

    guard(request, hungUp, handle)
      .then((outcome) => {
        leave?.();
        if (outcome === 'skipped') callHandler(handler, request, response, next);
        else if (outcome !== 'handled') send(response, outcome);
      })
      .catch((error) => (leave ?? next)(error));
  };
}
