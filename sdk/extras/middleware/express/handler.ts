/**
 * Runs a handler, and works out when it is done, which Express does not tell.
 *
 * `connect-timeout` ends the response while the handler runs. A handler that answers from a callback then keeps the
 * key until it tries to answer, for at most `afterHangUpMs`. Behind any other timeout middleware, make the handler
 * async, since nothing else tells that middleware's answer from the handler's.
 *
 * Express cannot tell a callback that has given up from one that is still at work. A broken `pipe` or `sendFile`
 * keeps the key for all of `afterHangUpMs`, as does a compressed response that has a session. A callback that never
 * answers keeps it until `maxHoldMs`, so call `res.end()` even if nobody is listening. An async handler that returns
 * after a hang-up with no response begun may have left a callback, so it keeps the key until the response ends, or
 * for `afterHangUpMs`. `res.end()` frees it at once.
 */
import type { NextFunction, Request, Response } from 'express';
import { Abort, onAbort } from '../../../../src/leasing/signal.ts';
import type { Hold } from '../guard.ts';
import type { ResponseGate } from './gate.ts';

export type ExpressHandler = (request: Request, response: Response, next: NextFunction) => unknown;

interface HandlerRun {
  /** `connect-timeout` sets `timedout`. */
  request: Request & { timedout?: boolean };
  response: Response;
  next: NextFunction;
  hungUp: AbortSignal;
  hold: Hold;
  gate: ResponseGate;
  /** Lets the response go before the key is free. */
  leave(loss: unknown): void;
}

/** Whether Express takes this argument of `next` for a failure. */
export function isError(passed: unknown): boolean {
  return !!passed && passed !== 'route' && passed !== 'router';
}

/** Passes a handler's failure to `next`, as Express 5 does. Returns a promise only if the handler did. */
export function callHandler(
  handler: ExpressHandler,
  request: Request,
  response: Response,
  next: NextFunction,
): PromiseLike<unknown> | undefined {
  const fail = (error: unknown) => next(error || new Error('The handler failed, and gave no error.'));
  try {
    const result = handler(request, response, next) as PromiseLike<unknown> | undefined;
    if (typeof result?.then === 'function') return result.then(() => {}, fail);
  } catch (error) {
    fail(error);
  }
  return undefined;
}

/**
 * Resolves when the key may be released. That is never while the handler's promise is pending. A handler that
 * returns none, or returns before it has answered, goes on in a callback, and is done when it ends the response.
 */
export function runHandler(handler: ExpressHandler, locked: HandlerRun): Promise<void> {
  const { request, response, next, hungUp, hold, gate, leave } = locked;
  const done = new Abort();
  let isRunning = true;
  let hasSettled = false;
  /** Its promise settled when no answer was wanted any more, so none is to be expected from a callback. */
  let hasGivenUp = false;
  let hasFailed = false;
  let hasPassedOn = false;

  function isDone(): boolean {
    // After a failure, the error handler's response is waited for, since it may save a session.
    const hasFinished = !hasPassedOn && (hasFailed ? gate.hasBegun : hasGivenUp);
    // A timeout's answer ends the response, and says nothing of the handler until that tries to answer too.
    if (gate.hasEnded || isEndDropped()) return hasFinished || !request.timedout || gate.isAnsweredTwice;
    return hasFinished && !gate.isEnding && (hungUp.aborted || (!gate.hasBegun && !!hold.loss()));
  }

  /** After a hang-up, `compression` never passes `end` on. That is the end, unless a session is being saved. */
  function isEndDropped(): boolean {
    return (
      gate.isEnding && hungUp.aborted && response.hasHeader('content-encoding') && !('session' in request)
    );
  }

  function review(): void {
    if (!isRunning && isDone()) {
      done.abort();
      return;
    }
    // The response does not wait for a handler that goes on after it, which may itself be waiting for the response.
    if (gate.hasEnded) setImmediate(() => done.aborted || leave(hold.loss()));
    const mayBeStuck = gate.hasBegun || hasSettled || hold.lease.signal.aborted;
    if (!isRunning && hungUp.aborted && mayBeStuck) hold.startCountdown();
  }

  function ownNext(error?: unknown): void {
    if (isError(error)) hasFailed = true;
    else hasPassedOn = true;
    // Express closes the connection for an error that follows the response, so the response must leave first.
    if (isError(error) && gate.isEnding) onAbort(gate.opened, () => next(error));
    else next(error);
    review();
  }

  const running = callHandler(handler, request, response, ownNext);
  isRunning = !!running;
  running?.then(() => {
    isRunning = false;
    hasSettled = true;
    // A hang-up before the response has begun tells nothing: the handler may not have noticed, and left a callback.
    const isCutOff = hungUp.aborted && gate.hasBegun;
    hasGivenUp = gate.isEnding || isCutOff || !!request.timedout || !!hold.loss();
    review();
  });
  gate.onChange(review);
  onAbort(hungUp, review);
  onAbort(hold.lease.signal, review);
  review();
  return new Promise((resolve) => onAbort(done, () => resolve()));
}
