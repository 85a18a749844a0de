import type { Context, Next } from 'hono';

/**
 * Runs the rest of a route. A middleware in it, such as `timeout`, may return while the handlers after it still run.
 * `running` is then a promise that resolves once they have all returned.
 *
 * Hono 5 sets `routeIndex` to a handler's index as it calls it, and to the index before that when the handler has
 * returned. Hono 4 does only the first, so there such handlers go unnoticed.
 */
export async function runLaterHandlers(c: Context, next: Next): Promise<{ running?: Promise<void> }> {
  const first = c.req.routeIndex + 1;
  const running = new Set<number>();
  let index = c.req.routeIndex;
  let deepest = index;
  let onIdle = () => {};

  // An earlier lock on the route may be watching too.
  const tellEarlier = Object.getOwnPropertyDescriptor(c.req, 'routeIndex')?.set;
  Object.defineProperty(c.req, 'routeIndex', {
    get: () => index,
    set(value: number) {
      tellEarlier?.(value);
      index = value;
      if (value > deepest) running.add(value);
      else running.delete(value + 1);
      deepest = Math.max(deepest, value);
      if (running.size === 0) onIdle();
    },
  });

  await next();
  if (running.size === 0 || running.has(first)) return {};
  return {
    running: new Promise((resolve) => {
      onIdle = resolve;
    }),
  };
}
