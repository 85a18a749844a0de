// What is particular to Express: handlers that answer from callbacks, and middleware that patches the response.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout } from 'node:timers/promises';
import { gunzipSync } from 'node:zlib';
import compression from 'compression';
import timeout from 'connect-timeout';
import express5 from 'express';
import session from 'express-session';
import express4 from 'express4';
import serverless from 'serverless-http';
import { describe, expect, onTestFinished, test } from 'vitest';
import { lock } from '../../sdk/express.ts';
import { slowToRelease } from './slow-release.ts';

const key = () => 'k';
const TEXT = randomBytes(200_000).toString('hex');
/** Long enough for a key that is wrongly released to be free. */
const settle = () => setTimeout(100);

async function listen(app) {
  app.use((error, _req, res, next) =>
    res.headersSent ? next(error) : res.status(error.status ?? 500).send(error.code ?? error.message),
  );
  const server = app.listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  return {
    server,
    get: (init?) => fetch(url, init),
    dial: (headers?) =>
      request(url, { agent: false, headers })
        .on('error', () => {})
        .end(),
  };
}

/** Sessions in a store whose writes take a while. */
function sessions(log) {
  const store = new session.MemoryStore();
  const set = store.set.bind(store);
  store.set = async (...args) => {
    await setTimeout(60);
    log.push('saved');
    set(...args);
  };
  return session({ store, secret: 'test', resave: false, saveUninitialized: false });
}

/** Each way to answer, with the body that it gives and the method to ask by. */
const answers = {
  send: [(res) => res.send(TEXT), TEXT],
  chunks: [(res) => void Readable.from([TEXT, 'end']).pipe(res.type('text')), `${TEXT}end`],
  'a length, and end after the write': [
    (res) => void res.set('content-length', '2').write('ok', () => res.end()),
    'ok',
  ],
  'a length in writeHead, and a pipe': [
    (res) => void Readable.from(['o', 'k']).pipe(res.writeHead(200, { 'content-length': 2 })),
    'ok',
  ],
  sendFile: [
    (res) => res.sendFile(import.meta.filename, { dotfiles: 'allow' }),
    readFileSync(import.meta.filename, 'utf8'),
  ],
  204: [(res) => res.sendStatus(204), ''],
  '204 with flushed headers': [
    (res) => void setTimeout(5, res.status(204).flushHeaders()).then(() => res.end()),
    '',
  ],
  HEAD: [(res) => res.send(TEXT), '', 'HEAD'],
};

describe.for([
  ['Express 5', express5],
  ['Express 4', express4],
])('%s', ([, express]) => {
  describe.for(['handler', 'plain'])('the %s form', (form) => {
    const locked = (locks, handler, options?) =>
      form === 'handler'
        ? [lock(locks, { key, ...options }, handler)]
        : [lock(locks, { key, ...options }), handler];

    describe.for(['alone', 'after compression and a session'])('%s', (beside) => {
      const appOf = ({ locks, log }, answer) =>
        express().get(
          '/',
          beside === 'alone' ? [] : [compression(), sessions(log)],
          locked(locks, (req, res) => {
            if (req.session) req.session.seen = true;
            answer(res);
          }),
        );
      const saved = beside === 'alone' ? [] : ['saved'];

      test.for(Object.keys(answers))('the key is free before the caller has it all: %s', async (name) => {
        const [answer, body, method] = answers[name];
        const client = slowToRelease();
        const { get } = await listen(appOf(client, answer));
        const text = await (await get({ method })).text();
        expect(client.log).toEqual([...saved, 'released']);
        expect(text).toBe(body);
      });

      test.for(['send', 'chunks', '204'])(
        'the key is free before serverless-http returns: %s',
        async (name) => {
          const [answer, body] = answers[name];
          const client = slowToRelease();
          const result = await serverless(appOf(client, answer))(
            { httpMethod: 'GET', path: '/', headers: {} },
            {},
          );
          expect(client.log).toEqual([...saved, 'released']);
          expect(result.body).toBe(body);
        },
      );

      test.for(['send', '204', 'HEAD'])(
        'a loss that only the release finds is an error: %s',
        async (name) => {
          const [answer, , method] = answers[name];
          const client = slowToRelease(() => client.locks.forceRelease('k'));
          const { get } = await listen(appOf(client, answer));
          const response = await get({ method });
          expect([response.status, await response.text()]).toEqual([500, method ? '' : 'lease_lost']);
        },
      );

      test.for(Object.keys(answers))('a loss before the answer is an error: %s', async (name) => {
        const [answer, , method] = answers[name];
        const client = slowToRelease();
        const { get } = await listen(
          appOf(client, (res) => {
            res.locals.lease.signal.addEventListener('abort', () => answer(res));
            client.locks.forceRelease('k');
          }),
        );
        const response = await get({ method });
        expect([response.status, await response.text()]).toEqual([500, method ? '' : 'lease_lost']);
        if (name === 'send') expect(client.log).not.toContain('saved');
      });
    });

    test.for(['send', 'chunks'])('a loss is an error under serverless-http: %s', async (name) => {
      const { locks } = slowToRelease(() => locks.forceRelease('k'));
      const app = express().get(
        '/',
        locked(locks, (_, res) => answers[name][0](res)),
      );
      expect((await serverless(app)({ httpMethod: 'GET', path: '/', headers: {} }, {})).statusCode).toBe(500);
    });

    test('a loss after the headers have gone out breaks the body', async () => {
      const { locks } = slowToRelease();
      const open = Promise.withResolvers();
      const handler = (_, res) => {
        res.write('first');
        open.promise.then(() => res.end('last'));
      };
      const response = await (await listen(express().get('/', locked(locks, handler)))).get();
      await locks.forceRelease('k');
      open.resolve();
      await expect(response.text()).rejects.toThrow();
    });

    test("a handler's own failure stands, although its lease was lost", async () => {
      const { locks } = slowToRelease();
      const handler = (_, res) => locks.forceRelease('k').then(() => res.status(409).send('mine'));
      const response = await (await listen(express().get('/', locked(locks, handler)))).get();
      expect([response.status, await response.text()]).toEqual([409, 'mine']);
    });

    test('a session that is read again under the lock loses no update', async () => {
      const { locks, log } = slowToRelease();
      const handler = (req, res) =>
        req.session.reload(() => {
          req.session.count = (req.session.count ?? 0) + 1;
          res.json(req.session.count);
        });
      const { get } = await listen(express().get('/', sessions(log), locked(locks, handler)));
      const headers = { cookie: (await get()).headers.get('set-cookie').split(';')[0] };
      const counts = await Promise.all([1, 2, 3].map(async () => (await get({ headers })).json()));
      expect(counts.sort()).toEqual([2, 3, 4]);
    });

    test.for(['answers', 'fails'])(
      'the session is saved under the lock if the handler %s after a hang-up',
      async (way) => {
        const { locks, log, holders } = slowToRelease();
        const handler = (req, res, next) =>
          once(res, 'close').then(() => {
            req.session.seen = true;
            return way === 'answers' ? res.send('ok') : next(new Error('It failed.'));
          });
        const caller = (await listen(express().get('/', sessions(log), locked(locks, handler)))).dial();
        await expect.poll(holders).toBe(1);
        caller.destroy();
        await expect.poll(() => log).toEqual(['saved', 'released']);
      },
    );

    test('a compressed response that ends after a hang-up frees the key at once', async () => {
      const { locks, log } = slowToRelease();
      const handler = (_, res) => {
        res.type('text').write(TEXT);
        res.on('close', () => res.end());
      };
      const app = express().get('/', compression(), locked(locks, handler, { afterHangUpMs: Infinity }));
      const caller = (await listen(app)).dial({ 'accept-encoding': 'gzip' });
      expect((await once(caller, 'response'))[0].headers['content-encoding']).toBe('gzip');
      caller.destroy();
      await expect.poll(() => log).toEqual(['released']);
    });

    test.for(['an async handler', 'a callback'])(
      'connect-timeout answers, and %s keeps the key',
      async (style) => {
        const { locks, log, holders } = slowToRelease();
        const open = Promise.withResolvers();
        const handler = (_, res) => {
          // It is too late to answer, so this throws.
          const work = open.promise.then(() => res.send('late')).catch(() => {});
          return style === 'a callback' ? undefined : work;
        };
        const app = express().get(
          '/',
          compression(),
          timeout(50),
          locked(locks, handler, { afterHangUpMs: Infinity }),
        );
        const response = await (await listen(app)).get();
        expect([response.status, await response.text()]).toEqual([503, 'ETIMEDOUT']);
        await settle();
        expect(await holders()).toBe(1);
        open.resolve();
        await expect.poll(() => log).toEqual(['released']);
      },
    );

    test('a request that times out in the queue leaves it, and is not handled', async () => {
      const { locks, log } = slowToRelease();
      const lease = await locks.acquire('k');
      const { get } = await listen(
        express().get(
          '/',
          timeout(20),
          locked(locks, () => log.push('ran')),
        ),
      );
      expect(await (await get()).text()).toBe('ETIMEDOUT');
      await expect.poll(async () => (await locks.inspect('k')).waiting).toBe(0);
      await lease.release();
      expect(log).not.toContain('ran');
    });

    test('two locks on a route are both free before the answer, and the loss of either is one error', async () => {
      for (const lost of ['none', 'k', 'outer']) {
        const { locks, log } = slowToRelease(() => locks.forceRelease(lost));
        const app = express().get(
          '/',
          lock(locks, { key: () => 'outer' }),
          locked(locks, (_, res) => res.send('ok')),
        );
        expect(await (await (await listen(app)).get()).text()).toBe(lost === 'none' ? 'ok' : 'lease_lost');
        expect(log.filter((entry) => entry === 'released')).toHaveLength(2);
      }
    });

    test('a server that closes during the release still sends the response', async () => {
      const { locks } = slowToRelease(() => server.close());
      const { server, get } = await listen(
        express().get(
          '/',
          locked(locks, (_, res) => res.send('ok')),
        ),
      );
      expect(await (await get()).text()).toBe('ok');
    });

    test('a long compressed body reaches a caller of HTTP/1.0, for whom only the close ends it', async () => {
      const { locks, log } = slowToRelease();
      const handler = (_, res) => Readable.from(Array(10).fill(TEXT)).pipe(res.type('text'));
      const { server } = await listen(express().get('/', compression(), locked(locks, handler)));
      const socket = connect(server.address().port, '127.0.0.1');
      socket.write('GET / HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n');
      const bytes = Buffer.concat(await socket.toArray());
      expect(log).toEqual(['released']);
      expect(gunzipSync(bytes.subarray(bytes.indexOf('\r\n\r\n') + 4))).toHaveLength(10 * TEXT.length);
    });

    test('pipelined requests for one key are all answered, in order', async () => {
      const { locks } = slowToRelease();
      const { server } = await listen(
        express().get(
          '/',
          locked(locks, (req, res) => res.send(`<${req.query.n}>`)),
        ),
      );
      const socket = connect(server.address().port, '127.0.0.1');
      for (const [n, connection] of ['keep-alive', 'keep-alive', 'close'].entries())
        socket.write(`GET /?n=${n} HTTP/1.1\r\nHost: localhost\r\nConnection: ${connection}\r\n\r\n`);
      expect((await socket.toArray()).join('').match(/<\d>/g)).toEqual(['<0>', '<1>', '<2>']);
    });

    test('a client that closes waits no longer than afterHangUpMs for a handler that never answers', async () => {
      const { locks, holders } = slowToRelease();
      const caller = (
        await listen(
          express().get(
            '/',
            locked(locks, () => {}, { afterHangUpMs: 0 }),
          ),
        )
      ).dial();
      await expect.poll(holders).toBe(1);
      caller.destroy();
      await expect(locks.close()).resolves.toBeUndefined();
    });
  });

  describe('a handler that is passed to lock', () => {
    const serve = (locks, handler, ...later) =>
      listen(express().get('/', lock(locks, { key, afterHangUpMs: 0 }, handler), later));

    test('keeps the key while it goes on after its response, which does not wait', async () => {
      const { locks, log, holders } = slowToRelease();
      const open = Promise.withResolvers();
      const { get } = await serve(locks, async (_, res) => {
        await pipeline(Readable.from(['o', 'k']), res);
        await open.promise;
      });
      expect(await (await get()).text()).toBe('ok');
      await settle();
      expect(await holders()).toBe(1);
      open.resolve();
      await expect.poll(() => log).toEqual(['released']);
    });

    test("keeps the key past afterHangUpMs and past any other middleware's answer", async () => {
      const { locks, log, holders } = slowToRelease();
      const open = Promise.withResolvers();
      const { get } = await serve(locks, (_, res) => {
        setImmediate(() => res.sendStatus(504));
        return open.promise;
      });
      expect((await get()).status).toBe(504);
      await settle();
      expect(await holders()).toBe(1);
      open.resolve();
      await expect.poll(() => log).toEqual(['released']);
    });

    test('keeps the key if its promise resolves before a callback answers', async () => {
      const { locks, log } = slowToRelease();
      const { get } = await serve(locks, async (_, res) => void settle().then(() => res.json(log)));
      expect(await (await get()).json()).toEqual([]);
    });

    test('keeps the key for such a callback if the caller hung up before the promise resolved', async () => {
      const { locks, log, holders } = slowToRelease();
      const returning = Promise.withResolvers();
      const handler = (_, res) => once(res, 'close').then(() => returning.resolve(res));
      const app = express().get('/', lock(locks, { key, afterHangUpMs: Infinity }, handler));
      const caller = (await listen(app)).dial();
      await expect.poll(holders).toBe(1);
      caller.destroy();
      const res = await returning.promise;
      await settle();
      expect([await holders(), log]).toEqual([1, []]);
      res.json({});
      await expect.poll(() => log).toEqual(['released']);
    });

    test('keeps the key for the handlers that it passes the request to', async () => {
      const { locks, log } = slowToRelease();
      const { get } = await serve(
        locks,
        async (_req, _res, next) => next(),
        (_, res) => settle().then(() => res.json(log)),
      );
      expect(await (await get()).json()).toEqual([]);
      expect(log).toEqual(['released']);
    });

    test.for([
      ['rejects', () => Promise.reject(new Error('It failed.')), 'It failed.'],
      ['rejects with nothing', () => Promise.reject(), 'The handler failed, and gave no error.'],
      [
        'calls next with an error',
        (_req, _res, next) => void setImmediate(next, new Error('It failed.')),
        'It failed.',
      ],
    ])('frees the key and reaches the error handler if it %s', async ([, handler, text]) => {
      const { locks, log } = slowToRelease();
      expect(await (await (await serve(locks, handler)).get()).text()).toBe(text);
      expect(log).toEqual(['released']);
    });

    test('sends a whole response although it throws afterwards', async () => {
      const { locks } = slowToRelease();
      const { get } = await serve(locks, (_, res) => res.send('first').send('second'));
      expect(await (await get()).text()).toBe('first');
    });

    test.for([
      ['returns from a response that has begun', (_, res) => once(res.writeHead(200), 'close')],
      ['fails in a pipeline', (_, res) => pipeline(new Readable({ read() {} }), res)],
    ])('frees the key at once if it %s after a hang-up', async ([, handler]) => {
      const { locks, log, holders } = slowToRelease();
      const app = express().get('/', lock(locks, { key, afterHangUpMs: Infinity }, handler));
      const caller = (await listen(app)).dial();
      await expect.poll(holders).toBe(1);
      caller.destroy();
      await expect.poll(() => log).toEqual(['released']);
    });

    test('gives an error if it stops without an answer when its lease is lost', async () => {
      const { locks } = slowToRelease();
      const { get } = await serve(locks, (_, res) =>
        Promise.all([once(res.locals.lease.signal, 'abort'), locks.forceRelease('k')]),
      );
      expect(await (await get()).text()).toBe('lease_lost');
    });

    test('may be a router, with compression and a session inside the lock', async () => {
      const { locks, log } = slowToRelease();
      const router = express.Router().use(compression(), sessions(log), (req, res) => {
        req.session.seen = true;
        res.send(TEXT);
      });
      expect(await (await (await serve(locks, router)).get()).text()).toBe(TEXT);
      expect(log).toEqual(['saved', 'released']);
    });
  });
});
