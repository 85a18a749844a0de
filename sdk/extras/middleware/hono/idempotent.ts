import type { Context, Env, Next } from 'hono';
import { callback, parse } from '../../../../src/protocol/schema.ts';
import type { Locks } from '../../../client/locks.ts';
import type { Attempt } from '../../../client/once.ts';
import { createIdempotencyGuard, type IdempotentOptions } from '../idempotency/guard.ts';
import type { RequestView } from '../idempotency/request.ts';
import type { AnyEnv, AnyInput, Undeclared } from './lock.ts';
import { guarded, type HandlerResult, type HonoHandler } from './locked-request.ts';

type EnvWithRun<E> = (Env extends E ? AnyEnv : E) & { Variables: { idempotency: Attempt | undefined } };

/**
 * Runs `handler` until it has succeeded once for a caller's `Idempotency-Key`, and replays that response to every
 * repeat. The handler finds its attempt in `c.var.idempotency`.
 */
export function idempotent<E extends Env = Undeclared, Result extends HandlerResult = Response>(
  locks: Locks,
  options: IdempotentOptions<Context<E>>,
  handler: (c: Context<EnvWithRun<E>, Undeclared, AnyInput>, next: Next) => Result | Promise<Result>,
): (c: unknown, next: Next) => Promise<Result>;
/** For a handler whose own type names the application's environment. */
export function idempotent<E extends Env, Result extends HandlerResult>(
  locks: Locks,
  options: IdempotentOptions<Context<E>>,
  handler: (c: Context<E, Undeclared, AnyInput>, next: Next) => Result | Promise<Result>,
): (c: unknown, next: Next) => Promise<Result>;
export function idempotent(locks: Locks, options: IdempotentOptions<Context>, given: unknown): HonoHandler {
  const guard = createIdempotencyGuard(locks, options, viewOf);
  return guarded(guard, 'idempotency', parse(callback<HonoHandler>(), given, 'handler'));
}

function viewOf({ req }: Context): RequestView {
  const { pathname, search } = new URL(req.url);
  return {
    header: req.header('idempotency-key'),
    method: req.method,
    target: pathname + search,
    contentType: req.header('content-type'),
    async body(maxBytes) {
      // Hono keeps what an earlier middleware, such as a validator, has read.
      if (req.raw.bodyUsed) return new Blob([await req.arrayBuffer()]);
      const reader = req.raw.clone().body?.getReader();
      const chunks: Uint8Array<ArrayBuffer>[] = [];
      let size = 0;
      for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
        size += read.value.length;
        if (size > maxBytes) return undefined;
        chunks.push(read.value);
      }
      return new Blob(chunks);
    },
  };
}
