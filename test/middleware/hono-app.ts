// One application, which the tests run on Node and in workerd. express-app.ts has the same routes.
import { Hono } from 'hono';
import { stream } from 'hono/streaming';

export function honoApp(lock, locks, { count, note, notes, open, untilOpened }) {
  const app = new Hono();
  const key = (c) => c.req.query('key');
  const guard = (options) => lock(locks, { key, ttlMs: 600_000, waitMs: 600_000, ...options });

  app.get('/open', (c) => c.json(open(key(c))));
  app.get('/notes', (c) => c.json(notes(key(c))));
  app.get('/count', guard(), async (c) => c.json(await count(key(c))));
  app.get('/lease', guard(), (c) => c.json(c.var.lease, 201, { 'x-own': 'kept' }));
  app.get('/empty', guard(), (c) => c.body(null, 204));
  app.get('/impatient', guard({ waitMs: 0 }), (c) => c.text('ran'));
  app.get('/throw', guard(), () => Promise.reject(new Error('The handler failed.')));
  app.get('/slow', guard(), async (c) => {
    note(key(c), 'started');
    c.req.raw.signal.addEventListener('abort', () => note(key(c), 'hung up'));
    await untilOpened(key(c));
    return c.json(await count(key(c)));
  });
  app.get('/stream', guard(), (c) =>
    stream(c, async (out) => {
      c.req.raw.signal.addEventListener('abort', () => note(key(c), 'hung up'));
      await out.write('first ');
      await untilOpened(key(c), () => out.write(' '));
      await count(key(c));
      await out.write('last');
    }),
  );
  app.get('/stuck', guard({ afterHangUpMs: 50 }), async (c) => {
    const { signal } = c.var.lease;
    signal.addEventListener('abort', () => note(key(c), signal.reason.code));
    note(key(c), 'started');
    await untilOpened(key(c));
    return c.text('late');
  });
  app.get('/endless', guard({ afterHangUpMs: 50 }), (c) =>
    stream(c, async (out) => {
      while (!out.aborted) await out.write('more '.repeat(1000));
      note(key(c), 'stopped');
    }),
  );
  return app.onError((error, c) => c.text(error.message, 500));
}
