import type { NextFunction, Request, Response } from 'express';
import type { Locks } from '../../../client/locks.ts';
import type { Spend } from '../../../client/throttle.ts';
import { createThrottle, type RouteThrottleOptions } from '../throttle.ts';
import { hangUpOf } from './hang-up.ts';
import type { Middleware } from './lock.ts';
import { send } from './send.ts';

declare global {
  namespace Express {
    interface Locals {
      /** What the request spent under `throttle`. A request whose key is `null` spends nothing. */
      spend?: Spend;
    }
  }
}

/** Lets requests on to the rest of the route at a rate, and answers 429 to the others. `res.locals.spend` settles a cost. */
export function throttle<Params = Record<string, string>>(
  locks: Locks,
  options: RouteThrottleOptions<Request<Params>>,
): Middleware;
export function throttle(locks: Locks, options: RouteThrottleOptions<Request>): unknown {
  const admit = createThrottle(locks, options);

  return (request: Request, response: Response, next: NextFunction) => {
    admit(request, hangUpOf(response))
      .then(({ spend, refusal }) => {
        if (refusal) return send(response, refusal);
        response.locals.spend = spend;
        // Another middleware, such as a timeout, may have answered while the request waited.
        if (!response.writableEnded) next();
      })
      .catch(next);
  };
}
