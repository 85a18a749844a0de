import type { Context, Env, Input, MiddlewareHandler, Next } from 'hono';
import { callback, parse } from '../../../src/protocol/schema.ts';
import type { Locks } from '../../client/locks.ts';
import { REFUSAL } from '../answers.ts';
import { createGuard } from '../guard.ts';
import type { LeaseFor, OptionsFor, RequestKey } from '../options.ts';
import { type Answer, type Handler, LockedRequest } from './locked-request.ts';

type WithLease<Key> = { Variables: { lease: LeaseFor<Key> } };
/** An intersection with `any` would lose the lease's type. */
type EnvWithLease<E, Key> = (0 extends 1 & E ? { Bindings: E } : E) & WithLease<Key>;

/**
 * Runs `handler` under a request's key, until it has returned and its body is written. Without a handler, it does
 * the same for the rest of the route. The lease is `c.var.lease`.
 */
// biome-ignore lint/suspicious/noExplicitAny: this is Hono's default for a context whose bindings are not declared.
export function lock<E extends Env = any, Key extends RequestKey = string>(
  locks: Locks,
  options: OptionsFor<Context<E>, Key>,
): MiddlewareHandler<WithLease<Key>>;
export function lock<
  // biome-ignore lint/suspicious/noExplicitAny: as above.
  E extends Env = any,
  Key extends RequestKey = string,
  Path extends string = string,
  In extends Input = Input,
  Result extends Answer = Response,
>(
  locks: Locks,
  options: OptionsFor<Context<E, Path, In>, Key>,
  handler: (c: Context<EnvWithLease<E, Key>, Path, In>, next: Next) => Result | Promise<Result>,
): (c: Context<E, Path, In>, next: Next) => Promise<Result>;
export function lock(locks: Locks, options: OptionsFor<Context, RequestKey>, given?: unknown): Handler {
  const guard = createGuard(locks, options);
  const handler = given === undefined ? undefined : parse(callback<Handler>(), given, 'handler');

  return (c, next) =>
    new Promise((resolve, reject) => {
      const locked = new LockedRequest(c, resolve);
      guard(c, locked.hungUp.signal, (hold) => locked.handle(hold, handler, next))
        .then(
          (outcome) => {
            if (outcome === 'skipped') return handler ? handler(c, next) : next();
            if (outcome === 'refused') return c.body(REFUSAL.body, REFUSAL.status, REFUSAL.headers);
            return locked.finish();
          },
          (error) => locked.fail(error),
        )
        .then(resolve, reject)
        .finally(locked.unlisten);
    });
}
