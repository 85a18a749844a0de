// One application, which the tests run on Node and in workerd. express-app.ts has the same routes.
import { Hono } from 'hono';
import { stream } from 'hono/streaming';

export function honoApp(lock, locks, { count, note, notes, open, untilOpened }, form) {
  const app = new Hono();
  const key = (c) => c.req.query('key');
  const defaults = { key, ttlMs: 600_000, waitMs: 600_000 };
  const guard = (options, handler) =>
    form === 'handler'
      ? [lock(locks, { ...defaults, ...options }, handler)]
      : [lock(locks, { ...defaults, ...options }), handler];
  const route = (path, options, handler) => app.get(path, ...guard(options, handler));

  app.get('/open', (c) => c.json(open(key(c))));
  app.get('/notes', (c) => c.json(notes(key(c))));
  route('/count', {}, async (c) => c.json(await count(key(c))));
  route('/lease', {}, (c) => c.json(c.var.lease, 201, { 'x-own': 'kept' }));
  route('/empty', {}, (c) => c.body(null, 204));
  route('/impatient', { waitMs: 0 }, (c) => c.text('ran'));
  route('/throw', {}, () => Promise.reject(new Error('The handler failed.')));
  const slow = async (c) => {
    note(key(c), 'started');
    c.req.raw.signal.addEventListener('abort', () => note(key(c), 'hung up'));
    await untilOpened(key(c));
    return c.json(await count(key(c)));
  };
  route('/slow', {}, slow);
  route('/stream', {}, (c) =>
    stream(c, async (out) => {
      c.req.raw.signal.addEventListener('abort', () => note(key(c), 'hung up'));
      await out.write('first ');
      await untilOpened(key(c), () => out.write(' '));
      await count(key(c));
      await out.write('last');
    }),
  );
  route('/slow-to-begin', { afterHangUpMs: 0 }, slow);
  route('/stuck', { afterHangUpMs: 50 }, (c) => {
    const { signal } = c.var.lease;
    signal.addEventListener('abort', () => note(key(c), signal.reason.code));
    note(key(c), 'started');
    return stream(c, (out) => untilOpened(key(c), () => out.write(' ')));
  });
  route('/lost', {}, async (c) => {
    await locks.forceRelease(key(c));
    return c.json('done', 200, { 'set-cookie': 'paid=yes' });
  });
  route('/several', { key: (c) => [key(c), `${key(c)}-too`] }, async (c) =>
    c.json([c.var.lease.keys, (await locks.inspect(`${key(c)}-too`)).holders.length]),
  );
  route('/skipped', { key: () => null }, (c) => c.json({ hasLease: !!c.var.lease }));
  route('/endless', { afterHangUpMs: 50 }, (c) =>
    stream(c, async (out) => {
      while (!out.aborted) await out.write('more '.repeat(1000));
      note(key(c), 'stopped');
    }),
  );
  return app.onError((error, c) => c.text(error.message, 500));
}
