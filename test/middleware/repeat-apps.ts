// The same routes under `idempotent` and `throttle`, for Hono and for Express. Each run notes its attempt under `key`.
import { Hono } from 'hono';
import { stream } from 'hono/streaming';

const patient = { ttlMs: 600_000 };
const slowRate = { rate: 10, perMs: 600_000 };
const ownHeaders = {
  location: '/orders/1',
  'set-cookie': 'session=ann',
  'x-token': 'secret',
  'x-kept': 'yes',
};

export function honoRepeatApp({ idempotent, throttle }, locks, { note, notes, open, untilOpened }) {
  const app = new Hono();
  const key = (c) => c.req.query('key');
  const route = (path, options, handler, ...before) =>
    app.on(
      ['POST', 'PATCH'],
      path,
      ...before,
      idempotent(locks, { caller: (c) => c.req.header('user'), ...patient, ...options }, (c) => {
        note(key(c), c.var.idempotency?.attempt ?? 'plain');
        return handler(c, c.var.idempotency?.attempt);
      }),
    );
  const noteHangUp = (c) => c.req.raw.signal.addEventListener('abort', () => note(key(c), 'hung up'));

  app.get('/open', (c) => c.json(open(key(c))));
  app.get('/notes', (c) => c.json(notes(key(c))));
  route('/order', { headers: ['X-Kept'] }, (c) => c.json(crypto.randomUUID(), 201, ownHeaders));
  route('/required', { required: true }, (c) => c.body(null, 204));
  route('/echo', { maxBodyBytes: 500_000 }, async (c) =>
    c.body(await c.req.raw.arrayBuffer(), 200, ownHeaders),
  );
  const parse = (c, next) => c.req.json().then(next);
  route('/parsed', {}, async (c) => c.json(await c.req.json()), parse);
  route('/status', {}, (c, attempt) => c.text('answer', attempt === 1 ? Number(c.req.query('status')) : 200));
  route('/throw', {}, (c, attempt) =>
    attempt === 1 ? Promise.reject(new Error('It failed.')) : c.text('ok'),
  );
  const slow = async (c) => {
    noteHangUp(c);
    await untilOpened(key(c));
    return c.text('slow');
  };
  route('/slow', {}, slow);
  route('/brief', { ttlMs: 1000 }, slow);
  route('/patient', { waitMs: 600_000 }, slow);
  route('/stream', {}, (c) =>
    stream(c, async (out) => {
      noteHangUp(c);
      await out.write('first ');
      await untilOpened(key(c));
      if (!c.req.raw.signal.aborted) await out.write('last');
    }),
  );
  route('/broken', {}, (c, attempt) => {
    if (attempt > 1) return c.text('ok');
    const start = (out) => out.enqueue(new TextEncoder().encode('first '));
    const pull = (out) => untilOpened(key(c)).then(() => out.error(new Error('It broke.')));
    return c.body(new ReadableStream({ start, pull }));
  });
  route('/stuck', { afterHangUpMs: 0 }, (c) => stream(c, (out) => untilOpened(key(c), () => out.write(' '))));

  app.get('/limited', throttle(locks, { key, rate: 2, perMs: 600_000 }), (c) => c.text('ran'));
  app.get('/unlimited', throttle(locks, { key: () => null, ...slowRate }), (c) => c.json(!!c.var.spend));
  app.get('/queued', throttle(locks, { key, rate: 1, perMs: 600_000, waitMs: Infinity }), (c) =>
    c.text('ran'),
  );
  app.get(
    '/costly',
    throttle(locks, (c) => ({ key: key(c), ...slowRate, cost: 6 })),
    (c) => c.var.spend.settle(3).then(() => c.text('ran')),
  );
  return app.onError((error, c) => c.text(error.message, 400));
}

export function expressRepeatApp(express, { idempotent, throttle }, locks, stage, pipeline) {
  const { note, notes, open, untilOpened } = stage;
  const app = express();
  const key = (req) => req.query.key;
  const route = (path, options, handler, ...before) =>
    app.all(
      path,
      ...before,
      idempotent(locks, { caller: (req) => req.get('user'), ...patient, ...options }, (req, res) => {
        note(key(req), res.locals.idempotency?.attempt ?? 'plain');
        return handler(req, res, res.locals.idempotency?.attempt);
      }),
    );
  const noteHangUp = (req, res) => res.on('close', () => res.writableEnded || note(key(req), 'hung up'));

  app.get('/open', (req, res) => res.json(open(key(req))));
  app.get('/notes', (req, res) => res.json(notes(key(req))));
  route('/order', { headers: ['X-Kept'] }, (_, res) =>
    res.status(201).set(ownHeaders).json(crypto.randomUUID()),
  );
  route('/required', { required: true }, (_, res) => res.sendStatus(204));
  route('/echo', { maxBodyBytes: 500_000 }, (req, res) => {
    const chunks = [];
    req.on('data', (chunk) => chunks.push(chunk));
    req.on('end', () => res.writeHead(200, ownHeaders).end(Buffer.concat(chunks)));
  });
  route('/parsed', {}, (req, res) => res.json(req.body), express.json());
  route('/status', {}, (req, res, attempt) =>
    res.status(attempt === 1 ? Number(req.query.status) : 200).send('answer'),
  );
  route('/throw', {}, (_, res, attempt) =>
    attempt === 1 ? Promise.reject(new Error('It failed.')) : res.send('ok'),
  );
  const slow = async (req, res) => {
    noteHangUp(req, res);
    await untilOpened(key(req));
    res.send('slow');
  };
  route('/slow', {}, slow);
  route('/brief', { ttlMs: 1000 }, slow);
  route('/patient', { waitMs: 600_000 }, slow);
  route('/stream', {}, async (req, res) => {
    noteHangUp(req, res);
    res.write('first ');
    await untilOpened(key(req));
    res.end(res.destroyed ? '' : 'last');
  });
  route('/broken', {}, (req, res, attempt) => {
    if (attempt > 1) return res.send('ok');
    return pipeline(async function* () {
      yield 'first ';
      await untilOpened(key(req));
      throw new Error('It broke.');
    }, res);
  });
  route('/stuck', { afterHangUpMs: 0 }, (_, res) => res.write(' '));

  app.get('/limited', throttle(locks, { key, rate: 2, perMs: 600_000 }), (_, res) => res.send('ran'));
  app.get('/unlimited', throttle(locks, { key: () => null, ...slowRate }), (_, res) =>
    res.json(!!res.locals.spend),
  );
  app.get('/queued', throttle(locks, { key, rate: 1, perMs: 600_000, waitMs: Infinity }), (_, res) =>
    res.send('ran'),
  );
  app.get(
    '/costly',
    throttle(locks, (req) => ({ key: key(req), ...slowRate, cost: 6 })),
    (_, res) => res.locals.spend.settle(3).then(() => res.send('ran')),
  );
  return app.use((error, _req, res, _next) =>
    res.headersSent ? res.destroy() : res.status(400).send(error.message),
  );
}
