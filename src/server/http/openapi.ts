import { fence, id, key } from '../../protocol/fields.ts';
import { HTTP_CODES } from '../../protocol/messages.ts';
import { bodies } from '../../protocol/requests.ts';
import type { Field } from '../../protocol/schema.ts';
import { PASS_PROTOCOL, PROTOCOL } from '../../protocol/subprotocols.ts';
import { type JsonSchema, schemaOf } from './json-schema.ts';
import { busyKeysQuery } from './read-input.ts';

const whole = { type: 'integer' };
const owner = { type: ['string', 'null'] };
const wholeOrNull = { type: ['integer', 'null'] };
const lease = { key: schemaOf(key), id: schemaOf(id), fence: schemaOf(fence) };
const validity = { ttlMs: whole, validForMs: whole };

const object = (always: JsonSchema, sometimes: JsonSchema = {}) => ({
  type: 'object',
  properties: { ...always, ...sometimes },
  required: Object.keys(always),
});
const listOf = (always: JsonSchema, sometimes?: JsonSchema) => ({
  type: 'array',
  items: object(always, sometimes),
});
const reply = (status: string, always: JsonSchema = {}, sometimes: JsonSchema = {}) =>
  object({ status: { const: status }, ...always }, sometimes);
const held = (status: string) => reply(status, { ...lease, ...validity }, { attempt: whole });
const heldAll = (status: string) => reply(status, { leases: listOf(lease), ...validity });

const cap = object({ limit: whole, expiresInMs: wholeOrNull, reason: { type: ['string', 'null'] } });
const report = reply(
  'ok',
  {
    key: schemaOf(key),
    holders: listOf({
      owner,
      fence: schemaOf(fence),
      weight: whole,
      limit: wholeOrNull,
      heldMs: whole,
      expiresInMs: whole,
    }),
    waiting: whole,
    waiters: listOf(
      { owner, mode: { enum: ['me', 'any', 'once', 'rate'] }, weight: whole, waitedMs: whole },
      { limit: wholeOrNull },
    ),
  },
  {
    once: object({ attempts: whole, expiresInMs: whole }, { succeededAgoMs: whole }),
    cap,
    rate: object({ spent: whole, perMs: whole }),
  },
);

const busyKey = object(
  { key: schemaOf(key), holding: whole, waiting: whole, owner, heldMs: whole, waitedMs: whole },
  { cap, stale: { const: true } },
);
const busyKeys = reply('ok', { keys: { type: 'array', items: busyKey }, full: { type: 'boolean' } });

const failure = object(
  { status: { enum: Object.keys(HTTP_CODES) }, message: { type: 'string' } },
  { reason: { enum: ['expired', 'forced'] }, retryAfterMs: whole, note: { type: 'string' } },
);

interface DescribedRoute {
  summary: string;
  body?: Field<unknown>;
  query?: Field<unknown>;
  /** Absent for the upgrade to a WebSocket. */
  reply?: JsonSchema;
  /** What a socket that only listens is sent. */
  frame?: JsonSchema;
  takesPass?: boolean;
}

const routes: Record<string, DescribedRoute> = {
  '/v1/acquire-for-me': { summary: 'Wait for a lease on a key', body: bodies.acquire, reply: held('locked') },
  '/v1/acquire-for-any': {
    summary: 'Wait for a lease on a key, or for a holder to finish the work',
    body: bodies.acquire,
    reply: { anyOf: [held('locked'), reply('done', { key: schemaOf(key) }, { value: {} })] },
  },
  '/v1/acquire-once': {
    summary: 'Wait for a lease to attempt work that must succeed once, or get its remembered result',
    body: bodies.acquireOnce,
    reply: {
      anyOf: [held('locked'), reply('done', { key: schemaOf(key) }, { value: {}, omitted: { const: true } })],
    },
  },
  '/v1/throttle': {
    summary: 'Wait until a cost may be spent within a rate; a timeout has Retry-After',
    body: bodies.throttle,
    reply: reply('spent', {
      key: schemaOf(key),
      id: schemaOf(id),
      atMs: { type: 'number' },
      cost: whole,
      perMs: whole,
    }),
  },
  '/v1/settle': { summary: 'Correct the cost of a spend', body: bodies.settle, reply: reply('settled') },
  '/v1/acquire-all': { summary: 'Take every key or none', body: bodies.acquireAll, reply: heldAll('locked') },
  '/v1/renew': {
    summary: 'Extend a lease, named by key and id, or several leases',
    body: bodies.renew,
    reply: {
      anyOf: [
        held('renewed'),
        heldAll('renewed'),
        reply('ok', { results: { type: 'array', items: { anyOf: [held('renewed'), failure] } } }),
      ],
    },
  },
  '/v1/release': {
    summary: 'End a lease or a wait, named by key and id, or several leases',
    body: bodies.release,
    reply: reply('released'),
  },
  '/v1/force-release': {
    summary: 'End the lease with this fence, or every lease of the key',
    body: bodies.forceRelease,
    reply: reply('released', { count: whole }),
  },
  '/v1/forget': {
    summary: "Forget a key's remembered success",
    body: bodies.forget,
    reply: reply('forgotten', { count: whole }),
  },
  '/v1/set-limit': {
    summary: "Cap a key's limit and rate, or lift the cap",
    body: bodies.setLimit,
    reply: report,
  },
  '/v1/status': { summary: 'Show the holders and waiters of a key', query: bodies.keyQuery, reply: report },
  '/v1/keys': {
    summary: 'List the keys with waiters, a cap or a long-held lease, longest queue first',
    query: busyKeysQuery,
    reply: busyKeys,
  },
  '/v1/token': {
    summary: "Show what the caller's token allows",
    reply: reply(
      'ok',
      { prefix: { type: 'string' }, admin: { type: 'boolean' }, expiresInMs: wholeOrNull },
      { subject: { type: 'string' }, noHeadStart: { const: true } },
    ),
  },
  '/v1/pass': {
    summary: "Get a short-lived pass for the handshake of one key's socket",
    body: bodies.keyQuery,
    reply: reply('ok', { pass: { type: 'string' }, validForMs: whole }),
  },
  '/v1/socket': { summary: 'Open a WebSocket to a key', query: bodies.keyQuery, takesPass: true },
  '/v1/watch': {
    summary: "Open a WebSocket that is sent a key's status whenever its holders change",
    query: bodies.keyQuery,
    frame: report,
    takesPass: true,
  },
  '/healthz': {
    summary: 'Check that the service answers',
    reply: reply('ok', { version: { type: 'string' } }),
  },
};

function json(schema: object): object {
  return { content: { 'application/json': { schema } } };
}

function operationOf(
  path: string,
  { summary, body, query, reply, frame, takesPass }: DescribedRoute,
): object {
  const { properties = {}, required = [] } = (query ? schemaOf(query) : {}) as {
    properties?: JsonSchema;
    required?: string[];
  };
  return {
    summary,
    operationId: path.split('/').at(-1),
    security: path.startsWith('/v1/') ? [{ bearer: [] }, ...(takesPass ? [{ pass: [] }] : [])] : [],
    parameters: Object.entries(properties).map(([name, schema]) => ({
      name,
      in: 'query',
      required: required.includes(name),
      schema,
    })),
    requestBody: body && { required: true, ...json(schemaOf(body)) },
    responses: {
      ...(reply
        ? { 200: { description: 'Success', ...json(reply) } }
        : { 101: { description: 'Upgraded', ...(frame && json(frame)) } }),
      default: { description: 'Failure', ...json({ $ref: '#/components/schemas/Failure' }) },
    },
  };
}

export function openApi(): object {
  const paths = Object.entries(routes).map(([path, route]) => [
    path,
    { [route.body ? 'post' : 'get']: operationOf(path, route) },
  ]);
  return {
    openapi: '3.1.0',
    info: { title: 'Herdlock', version: '1' },
    paths: Object.fromEntries(paths),
    components: {
      securitySchemes: {
        bearer: { type: 'http', scheme: 'bearer' },
        pass: {
          type: 'apiKey',
          in: 'header',
          name: 'Sec-WebSocket-Protocol',
          description: `"${PROTOCOL}, ${PASS_PROTOCOL}" and then a pass from POST /v1/pass`,
        },
      },
      schemas: { Failure: failure },
    },
  };
}
