// The routes of hono-app.ts, for Express.
import { Readable } from 'node:stream';
import { lock } from '../../sdk/express.ts';

export function expressApp(express, locks, { count, note, notes, open, untilOpened }, form) {
  const app = express();
  const key = (req) => req.query.key;
  const defaults = { key, ttlMs: 600_000, waitMs: 600_000 };
  const guard = (options, handler) =>
    form === 'handler'
      ? [lock(locks, { ...defaults, ...options }, handler)]
      : [lock(locks, { ...defaults, ...options }), handler];
  const route = (path, options, handler) => app.get(path, ...guard(options, handler));

  app.get('/open', (req, res) => res.json(open(key(req))));
  app.get('/notes', (req, res) => res.json(notes(key(req))));
  route('/count', {}, async (req, res) => res.json(await count(key(req))));
  route('/lease', {}, (_, res) => res.status(201).set('x-own', 'kept').json(res.locals.lease));
  route('/empty', {}, (_, res) => res.sendStatus(204));
  route('/impatient', { waitMs: 0 }, (_, res) => res.send('ran'));
  route('/throw', {}, () => {
    throw new Error('The handler failed.');
  });
  route('/slow', {}, async (req, res) => {
    note(key(req), 'started');
    res.on('close', () => note(key(req), 'hung up'));
    await untilOpened(key(req));
    res.json(await count(key(req)));
  });
  route('/stream', {}, async (req, res) => {
    res.on('close', () => note(key(req), 'hung up'));
    res.write('first ');
    await untilOpened(key(req));
    await count(key(req));
    res.end('last');
  });
  route('/slow-to-begin', { afterHangUpMs: 0 }, (req, res) => {
    note(key(req), 'started');
    res.on('close', () => note(key(req), 'hung up'));
    untilOpened(key(req)).then(async () => res.json(await count(key(req))));
  });
  route('/stuck', { afterHangUpMs: 50 }, (req, res) => {
    const { signal } = res.locals.lease;
    signal.addEventListener('abort', () => note(key(req), signal.reason.code));
    note(key(req), 'started');
    res.write('first ');
  });
  route('/lost', {}, async (req, res) => {
    res.cookie('paid', 'yes');
    await locks.forceRelease(key(req));
    res.json('done');
  });
  route('/several', { key: (req) => [key(req), `${key(req)}-too`] }, async (req, res) =>
    res.json([res.locals.lease.keys, (await locks.inspect(`${key(req)}-too`)).holders.length]),
  );
  route('/skipped', { key: () => null }, (_, res) => res.json({ hasLease: !!res.locals.lease }));
  route('/endless', { afterHangUpMs: 50 }, (req, res) => {
    res.locals.lease.signal.addEventListener('abort', () => note(key(req), 'stopped'));
    new Readable({
      read() {
        this.push('more '.repeat(1000));
      },
    }).pipe(res);
  });
  // An earlier middleware, such as authentication, that is still at work when the caller hangs up.
  const dawdle = (req, res, next) => {
    note(key(req), 'arrived');
    res.on('close', () => {
      next();
      note(key(req), 'passed on');
    });
  };
  app.get(
    '/dawdle',
    dawdle,
    guard({}, (req) => note(key(req), 'started')),
  );
  return app.use((error, _req, res, _next) => res.status(500).send(error.message));
}
