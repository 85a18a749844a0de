import type { Context, Env, MiddlewareHandler } from 'hono';
import type { Locks } from '../../../client/locks.ts';
import type { Spend } from '../../../client/throttle.ts';
import { createThrottle, type RouteThrottleOptions } from '../throttle.ts';
import type { Undeclared } from './lock.ts';
import { send } from './send.ts';

/** Lets requests on to the rest of the route at a rate, and answers 429 to the others. `c.var.spend` settles a cost. */
export function throttle<E extends Env = Undeclared>(
  locks: Locks,
  options: RouteThrottleOptions<Context<E>>,
): MiddlewareHandler<{ Variables: { spend: Spend | undefined } }>;
export function throttle(locks: Locks, options: RouteThrottleOptions<Context>): MiddlewareHandler {
  const admit = createThrottle(locks, options);

  return async (c, next) => {
    const { spend, refusal } = await admit(c, c.req.raw.signal);
    if (refusal) return send(c, refusal);
    c.set('spend', spend);
    return next();
  };
}
