import type { Context, Env, MiddlewareHandler, Next, ValidationTargets } from 'hono';
import { callback, parse } from '../../../../src/protocol/schema.ts';
import type { Locks } from '../../../client/locks.ts';
import { createGuard } from '../guard.ts';
import type { LeaseFor, OptionsFor, RequestKey } from '../options.ts';
import { guarded, type HandlerResult, type HonoHandler } from './locked-request.ts';

// biome-ignore lint/suspicious/noExplicitAny: this is Hono's default for a context whose bindings are not declared.
export type Undeclared = any;
type WithLease<Key> = { Variables: { lease: LeaseFor<Key> } };
/** The types of the application and of its validators do not reach a handler that is passed to `lock`. */
export type AnyEnv = { Bindings: Undeclared; Variables: Record<string, Undeclared> };
export type AnyInput = { in: Undeclared; out: Record<keyof ValidationTargets, Undeclared> };
type EnvWithLease<E, Key> = (Env extends E ? AnyEnv : E) & WithLease<Key>;

/**
 * Runs `handler` under a request's key, until it has returned and its body is written. Without a handler, it does
 * the same for the rest of the route. The lease is `c.var.lease`.
 */
export function lock<E extends Env = Undeclared, Key extends RequestKey = string>(
  locks: Locks,
  options: OptionsFor<Context<E>, Key>,
): MiddlewareHandler<WithLease<Key>>;
export function lock<
  E extends Env = Undeclared,
  Key extends RequestKey = string,
  Result extends HandlerResult = Response,
>(
  locks: Locks,
  options: OptionsFor<Context<E>, Key>,
  handler: (c: Context<EnvWithLease<E, Key>, Undeclared, AnyInput>, next: Next) => Result | Promise<Result>,
): (c: unknown, next: Next) => Promise<Result>;
/** For a handler whose own type names the application's environment, and no lease. */
export function lock<E extends Env, Result extends HandlerResult>(
  locks: Locks,
  options: OptionsFor<Context<E>, RequestKey>,
  handler: (c: Context<E, Undeclared, AnyInput>, next: Next) => Result | Promise<Result>,
): (c: unknown, next: Next) => Promise<Result>;
export function lock(locks: Locks, options: OptionsFor<Context, RequestKey>, given?: unknown): HonoHandler {
  const guard = createGuard(locks, options);
  return guarded(
    guard,
    'lease',
    given === undefined ? undefined : parse(callback<HonoHandler>(), given, 'handler'),
  );
}
