import { type Context, Hono } from 'hono';
import { newId, type Runtime } from '../../leasing/runtime.ts';
import { orderKeys } from '../../protocol/key-list.ts';
import { DEFAULT_WAIT_MS } from '../../protocol/limits.ts';
import { LockError } from '../../protocol/lock-error.ts';
import {
  type AdminRequest,
  type Failure,
  HTTP_CODES,
  isFailure,
  type KeyRequest,
  withKey,
} from '../../protocol/messages.ts';
import { bodies, targetsOf, toAcquire, toRelease, toSettle, toThrottle } from '../../protocol/requests.ts';
import { quote } from '../../protocol/text.ts';
import { VERSION } from '../../protocol/version.ts';
import type { KeyGateway } from '../key/key-gateway.ts';
import { HUNG_UP } from '../key/key-server.ts';
import { log, rationed } from '../log.ts';
import type { Rights } from '../token.ts';
import {
  authorize,
  checkAdmin,
  checkHeadStart,
  checkKey,
  checkNoPass,
  chosenProtocol,
  narrowPrefix,
} from './access.ts';
import { type AccessEnv, type Backing, durableObjects, type Env } from './backing.ts';
import { openApi } from './openapi.ts';
import { checkOrigin } from './origins.ts';
import { issuePass } from './pass.ts';
import { busyKeysQuery, readBody, readQuery, TooLarge } from './read-input.ts';
import { acquireAll, joinReplies, renewEach } from './several-keys.ts';

export type { Env };

const METRICS_PATH = '/metrics';
const SOCKET_PATHS = ['/v1/socket', '/v1/watch'];

type Routing = { Bindings: AccessEnv; Variables: { rights: Rights; backing: Backing } };
type RouteCall = Context<Routing>;

function respond(reply: { status: string }): Response {
  const headers: Record<string, string> = { 'cache-control': 'no-store' };
  if (reply.status === 'unauthorized') headers['www-authenticate'] = 'Bearer';
  const retryAfterMs = isFailure(reply) && reply.retryAfterMs;
  if (retryAfterMs) headers['retry-after'] = String(Math.ceil(retryAfterMs / 1000));
  return Response.json(reply, { status: isFailure(reply) ? HTTP_CODES[reply.status] : 200, headers });
}

function failureOf(error: unknown, request: Request): Failure {
  if (error instanceof TooLarge) return { status: 'too_large', message: error.message };
  if (error instanceof LockError && error.code in HTTP_CODES) {
    return { status: error.code as Failure['status'], message: error.message };
  }
  if (request.signal.aborted) return HUNG_UP;
  log({ event: 'error', error: String(error) });
  return { status: 'internal', message: "The service failed. Try again, and see the service's log." };
}

/** The only way to a key, so no route can skip the token's prefix. One key outside it refuses them all. */
function stubsFor(c: RouteCall, keys: string[]): KeyGateway {
  const rights = c.get('rights');
  for (const key of keys) checkKey(rights, key);
  return c.get('backing').keys(c.env, rights);
}

async function callKey(
  c: RouteCall,
  key: string,
  request: KeyRequest,
  signal?: AbortSignal,
): Promise<Response> {
  checkHeadStart(c.get('rights'), request);
  return respond(withKey(await stubsFor(c, [key]).call(key, request, signal), key));
}

const DEEDS = { 'force-release': 'force a release', forget: 'forget an outcome', 'set-limit': 'set a cap' };

/** Logs who asked and why. A failure is logged too, since the request may have taken effect. */
async function callAsAdmin(c: RouteCall, key: string, request: AdminRequest): Promise<Response> {
  const rights = c.get('rights');
  checkAdmin(rights, DEEDS[request.op]);
  const reply = await stubsFor(c, [key]).call(key, request);
  const { op, reason = null, ...details } = request;
  const { status, count } = reply as { status: string; count?: number };
  log({ event: op, key, subject: rights.subject ?? null, reason, ...details, status, count });
  return respond(withKey(reply, key));
}

async function callLeases(
  c: RouteCall,
  body: Parameters<typeof targetsOf>[0],
  requestFor: (id: string) => KeyRequest,
): Promise<Response> {
  const calls = targetsOf(body).map(({ key, id }) => ({ key, request: requestFor(id) }));
  const [only] = calls;
  if (only && !body.leases) return callKey(c, only.key, only.request);
  const keys = calls.map(({ key }) => key);
  const stubs = stubsFor(c, keys);
  const replies = await Promise.all(calls.map(({ key, request }) => stubs.call(key, request)));
  return respond(joinReplies(keys, replies));
}

export function createRouter(runtime: Runtime, backing: Backing = durableObjects): Hono<Routing> {
  const router = new Hono<Routing>({ strict: false });
  const logRefusal = rationed(log, () => runtime.clock.wallMs());

  router.use(checkOrigin);

  router.get('/healthz', ({ env }) => {
    backing.checkHealth(env);
    const reply = { status: 'ok', version: VERSION };
    return respond(reply);
  });
  router.get('/openapi.json', () => Response.json(openApi(), { headers: { vary: 'Origin' } }));

  const { metrics } = backing;
  if (metrics) {
    router.get(METRICS_PATH, async ({ req, env }) => {
      // The totals tell of every key, so a token for some tenant's keys does not get them.
      const { prefix } = await authorize(req.raw.headers, env.HERDLOCK_TOKEN, runtime.clock);
      if (prefix !== '' && prefix !== METRICS_PATH) {
        throw new LockError(
          'forbidden',
          `This token may not read the metrics. Use one from "herdlock token --prefix ${METRICS_PATH}".`,
        );
      }
      const headers = {
        'content-type': 'text/plain; version=0.0.4; charset=utf-8',
        'cache-control': 'no-store',
      };
      return new Response(metrics(), { headers });
    });
  }

  router.use('/v1/*', (c, next) => {
    const proceed = (rights: Rights) => {
      c.set('rights', rights);
      c.set('backing', backing);
      return next();
    };
    const rights = authorize(
      c.req.raw.headers,
      c.env.HERDLOCK_TOKEN,
      runtime.clock,
      SOCKET_PATHS.includes(c.req.path),
    );
    return rights instanceof Promise ? rights.then(proceed) : proceed(rights);
  });

  for (const op of ['acquire-for-me', 'acquire-for-any'] as const) {
    router.post(`/v1/${op}`, async (c) => {
      const { key, ...fields } = await readBody(c.req.raw, bodies.acquire);
      const request = toAcquire(op, fields, () => newId(runtime));
      return callKey(c, key, request, c.req.raw.signal);
    });
  }

  router.post('/v1/acquire-once', async (c) => {
    const { key, ...fields } = await readBody(c.req.raw, bodies.acquireOnce);
    const request = toAcquire('acquire-once', fields, () => newId(runtime));
    return callKey(c, key, request, c.req.raw.signal);
  });

  router.post('/v1/throttle', async (c) => {
    const { key, ...fields } = await readBody(c.req.raw, bodies.throttle);
    const request = toThrottle(fields, () => newId(runtime));
    return callKey(c, key, request, c.req.raw.signal);
  });

  router.post('/v1/settle', async (c) => {
    const body = await readBody(c.req.raw, bodies.settle);
    return callKey(c, body.key, toSettle(body));
  });

  router.post('/v1/acquire-all', async (c) => {
    const { keys, limit, weight, shared, ...terms } = await readBody(c.req.raw, bodies.acquireAll);
    checkHeadStart(c.get('rights'), terms);
    const ordered = orderKeys(keys, { limit, weight, shared });
    const stubs = stubsFor(
      c,
      ordered.map(({ key }) => key),
    );
    return respond(await acquireAll(stubs, ordered, terms, c.req.raw.signal, runtime));
  });

  router.post('/v1/renew', async (c) => {
    const body = await readBody(c.req.raw, bodies.renew);
    const { ttlMs, forMs, each, waitMs } = body;
    const requestFor = (id: string) => ({ op: 'renew', id, ttlMs, forMs }) as const;
    if (!each) {
      if (waitMs === undefined) return callLeases(c, body, requestFor);
      throw new LockError('invalid', 'waitMs goes only with "each": true. Add that.');
    }
    const renewals = targetsOf(body).map(({ key, id }) => ({ key, request: requestFor(id) }));
    const stubs = stubsFor(
      c,
      renewals.map(({ key }) => key),
    );
    return respond(await renewEach(stubs, renewals, waitMs ?? DEFAULT_WAIT_MS, runtime.clock));
  });

  router.post('/v1/release', async (c) => {
    const body = await readBody(c.req.raw, bodies.release);
    return callLeases(c, body, (id) => toRelease(id, body));
  });

  router.post('/v1/force-release', async (c) => {
    const { key, ...fields } = await readBody(c.req.raw, bodies.forceRelease);
    return callAsAdmin(c, key, { op: 'force-release', ...fields });
  });

  router.post('/v1/forget', async (c) => {
    const { key, ...fields } = await readBody(c.req.raw, bodies.forget);
    return callAsAdmin(c, key, { op: 'forget', ...fields });
  });

  router.post('/v1/set-limit', async (c) => {
    const { key, limit = null, ...fields } = await readBody(c.req.raw, bodies.setLimit);
    return callAsAdmin(c, key, { op: 'set-limit', limit, ...fields });
  });

  router.get('/v1/status', (c) => callKey(c, readQuery(c.req.raw, bodies.keyQuery).key, { op: 'status' }));

  router.get('/v1/keys', async (c) => {
    const { prefix = '', owner } = readQuery(c.req.raw, busyKeysQuery);
    const query = { prefix: narrowPrefix(c.get('rights'), prefix), owner };
    return respond(await backing.busyKeys(c.env, query, runtime.clock));
  });

  router.get('/v1/token', (c) => {
    const { prefix, admin, untilMs, subject, noHeadStart } = c.get('rights');
    const expiresInMs =
      untilMs === undefined ? null : Math.max(0, Math.floor(untilMs - runtime.clock.wallMs()));
    const reply = { status: 'ok', prefix, admin, expiresInMs, subject, noHeadStart };
    return respond(reply);
  });

  router.post('/v1/pass', async (c) => {
    const { key } = await readBody(c.req.raw, bodies.keyQuery);
    checkKey(c.get('rights'), key);
    return respond(await issuePass(key, c.get('rights'), runtime.clock.wallMs()));
  });

  router.on('GET', SOCKET_PATHS, async (c) => {
    const openForAll = c.req.path === '/v1/socket' && !new URL(c.req.url).search && backing.openSocketForAll;
    const { key } = openForAll ? { key: '' } : readQuery(c.req.raw, bodies.keyQuery);
    if (c.req.header('upgrade')?.toLowerCase() !== 'websocket') {
      throw new LockError(
        'invalid',
        'This route needs the header "Upgrade: websocket". Open it as a WebSocket.',
      );
    }
    const opened = openForAll
      ? openForAll(c.env, checkNoPass(c.get('rights')))
      : await stubsFor(c, [key]).openSocket(
          key,
          chosenProtocol(c.req.raw.headers),
          c.req.path === '/v1/watch',
        );
    return opened instanceof Response ? opened : respond(opened);
  });

  router.notFound((c) => {
    const message = `There is no route ${c.req.method} ${quote(c.req.path)}. GET /openapi.json lists them.`;
    return respond({ status: 'not_found', message } as Failure);
  });
  router.onError((error, c) => {
    const failure = failureOf(error, c.req.raw);
    if (HTTP_CODES[failure.status] < 500) {
      // Any other path is the caller's own text, which may hold a token.
      const route = router.routes.find(({ path }) => path === c.req.path)?.path;
      // A message about bad input may quote a field's name, and so whatever was put there by mistake.
      const message = failure.status === 'invalid' ? undefined : failure.message;
      logRefusal({ event: 'refused', status: failure.status, route, message });
    }
    return respond(failure);
  });
  return router;
}
