// The routes of hono-app.ts, for Express.
import { Readable } from 'node:stream';
import { lock } from '../../sdk/express.ts';

export function expressApp(express, locks, { count, note, notes, open, untilOpened }) {
  const app = express();
  const key = (req) => req.query.key;
  const guard = (options) => lock(locks, { key, ttlMs: 600_000, waitMs: 600_000, ...options });

  app.get('/open', (req, res) => res.json(open(key(req))));
  app.get('/notes', (req, res) => res.json(notes(key(req))));
  app.get('/count', guard(), async (req, res) => res.json(await count(key(req))));
  app.get('/lease', guard(), (_, res) => res.status(201).set('x-own', 'kept').json(res.locals.lease));
  app.get('/empty', guard(), (_, res) => res.sendStatus(204));
  app.get('/impatient', guard({ waitMs: 0 }), (_, res) => res.send('ran'));
  app.get('/throw', guard(), () => {
    throw new Error('The handler failed.');
  });
  app.get('/slow', guard(), async (req, res) => {
    note(key(req), 'started');
    res.on('close', () => note(key(req), 'hung up'));
    await untilOpened(key(req));
    res.json(await count(key(req)));
  });
  app.get('/stream', guard(), async (req, res) => {
    res.on('close', () => note(key(req), 'hung up'));
    res.write('first ');
    await untilOpened(key(req));
    await count(key(req));
    res.end('last');
  });
  app.get('/stuck', guard({ afterHangUpMs: 50 }), (req, res) => {
    const { signal } = res.locals.lease;
    signal.addEventListener('abort', () => note(key(req), signal.reason.code));
    note(key(req), 'started');
  });
  app.get('/endless', guard({ afterHangUpMs: 50 }), (req, res) => {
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
  app.get('/dawdle', dawdle, guard(), (req) => note(key(req), 'started'));
  return app.use((error, _req, res, _next) => res.status(500).send(error.message));
}
