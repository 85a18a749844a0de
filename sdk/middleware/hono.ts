import type { Context, Env, MiddlewareHandler } from 'hono';
import { onAbort, sleep, systemClock } from '../../src/leasing/runtime.ts';
import type { Lease } from '../client/lease.ts';
import type { Locks } from '../client/locks.ts';
import { createGuard, type LockOptions, REFUSAL } from './guard.ts';
import { relay } from './relay.ts';

/** Hono middleware that holds a request's key until its response has ended. The lease is `c.var.lease`. */
// biome-ignore lint/suspicious/noExplicitAny: this is Hono's default for a context whose bindings are not declared.
export function lock<E extends Env = any>(
  locks: Locks,
  options: LockOptions<Context<E>>,
): MiddlewareHandler<{ Variables: { lease: Lease } }> {
  const guard = createGuard(locks, options);

  // The middleware returns after the release, unless the body is still being written: then it must return first.
  return (c, next) =>
    new Promise<Response | undefined>((resolve, reject) => {
      const hungUp = new AbortController();
      const hangUp = () => hungUp.abort();
      const unlisten = onAbort(c.req.raw.signal, hangUp);
      let isAnswered = false;

      async function handle(lease: Lease, givenUp: AbortSignal): Promise<void> {
        c.set('lease', lease);
        await next();
        isAnswered = true;
        const response = c.res;
        if (!response.body) return;

        const { body, ended } = relay(response.body, hangUp, givenUp);
        // A body that was whole from the start is sent as bytes, which keeps its Content-Length.
        const isWhole = await Promise.race([ended, sleep(systemClock, 0)]);
        // Hono would drop the body of its answer to HEAD without cancelling it.
        const isDropped = !isWhole && c.req.method === 'HEAD';
        if (isDropped) body.cancel().catch(() => {});
        const content = isWhole ? await bytesOf(body) : body;
        // Without this, Hono would merge the new response with the old one, and turn its bytes back into a stream.
        c.res = undefined;
        c.res = new Response(isDropped ? null : content, response);
        if (isWhole) return;
        resolve(undefined);
        await ended;
      }

      guard(c as unknown as Context<E>, hungUp.signal, handle)
        .then(() => resolve(isAnswered ? undefined : c.body(REFUSAL.body, REFUSAL.status, REFUSAL.headers)))
        .catch(reject)
        .finally(unlisten);
    });
}

/** Hono's server for Node accepts a stream of strings too, which `Response.arrayBuffer` would refuse. */
async function bytesOf(body: ReadableStream): Promise<ArrayBuffer> {
  const chunks = [];
  for await (const chunk of body) chunks.push(chunk);
  return new Blob(chunks).arrayBuffer();
}
