import { toJsonSchema } from '@valibot/to-json-schema';
import * as v from 'valibot';
import { type Field, fence, id, key } from '../core/fields.ts';
import { keyShare } from '../core/key-list.ts';
import { HTTP_CODES } from '../core/messages.ts';
import { bodies } from './requests.ts';

const whole = v.pipe(v.number(), v.integer());
const owner = v.nullable(v.string());
const validity = { ttlMs: whole, validForMs: whole };

const held = (status: string) => v.object({ status: v.literal(status), key, id, fence, ...validity });
const heldAll = (status: string) =>
  v.object({ status: v.literal(status), leases: v.array(v.object({ key, id, fence })), ...validity });

const report = v.object({
  status: v.literal('ok'),
  key,
  holders: v.array(
    v.object({ owner, fence, weight: whole, limit: v.nullable(whole), heldMs: whole, expiresInMs: whole }),
  ),
  waiting: whole,
  waiters: v.array(v.object({ owner, mode: v.picklist(['me', 'any']), weight: whole, waitedMs: whole })),
});

const failure = v.object({
  status: v.picklist(Object.keys(HTTP_CODES)),
  message: v.string(),
  reason: v.optional(v.picklist(['expired', 'forced'])),
});

interface Route {
  summary: string;
  body?: Field<unknown>;
  query?: Field<unknown>;
  /** Absent for the upgrade to a WebSocket. */
  reply?: Field<unknown>;
}

const routes: Record<string, Route> = {
  '/v1/acquire-for-me': { summary: 'Wait for a lease on a key', body: bodies.acquire, reply: held('locked') },
  '/v1/acquire-for-any': {
    summary: 'Wait for a lease on a key, or for a holder to finish the work',
    body: bodies.acquire,
    reply: v.union([
      held('locked'),
      v.object({ status: v.literal('done'), key, value: v.optional(v.any()) }),
    ]),
  },
  '/v1/acquire-all': { summary: 'Take every key or none', body: bodies.acquireAll, reply: heldAll('locked') },
  '/v1/renew': {
    summary: 'Extend a lease, named by key and id, or several leases',
    body: bodies.renew,
    reply: v.union([held('renewed'), heldAll('renewed')]),
  },
  '/v1/release': {
    summary: 'End a lease or a wait, named by key and id, or several leases',
    body: bodies.release,
    reply: v.object({ status: v.literal('released') }),
  },
  '/v1/force-release': {
    summary: 'End the lease with this fence, or every lease of the key',
    body: bodies.forceRelease,
    reply: v.object({ status: v.literal('released'), count: whole }),
  },
  '/v1/status': { summary: 'Show the holders and waiters of a key', query: bodies.keyQuery, reply: report },
  '/v1/socket': { summary: 'Open a WebSocket to a key', query: bodies.keyQuery },
  '/healthz': { summary: 'Check that the service answers', reply: v.object({ status: v.literal('ok') }) },
};

/** Byte limits and rules between fields have no JSON Schema, so they are left out. */
function schemaOf(field: Field<unknown>): ReturnType<typeof toJsonSchema> {
  const { $schema, $defs, ...schema } = toJsonSchema(field, {
    target: 'draft-2020-12',
    typeMode: 'output',
    errorMode: 'ignore',
    // The one lazy schema picks between these by the type of its input.
    overrideSchema: ({ valibotSchema }) =>
      valibotSchema.type === 'lazy' ? { anyOf: [schemaOf(key), schemaOf(keyShare)] } : undefined,
  });
  return schema;
}

function json(schema: object): object {
  return { content: { 'application/json': { schema } } };
}

function operationOf(path: string, { summary, body, query, reply }: Route): object {
  const { properties = {}, required = [] } = query ? schemaOf(query) : {};
  return {
    summary,
    operationId: path.split('/').at(-1),
    security: path.startsWith('/v1/') ? [{ bearer: [] }] : [],
    parameters: Object.entries(properties).map(([name, schema]) => ({
      name,
      in: 'query',
      required: required.includes(name),
      schema,
    })),
    requestBody: body && { required: true, ...json({ ...schemaOf(body), additionalProperties: false }) },
    responses: {
      ...(reply
        ? { 200: { description: 'Success', ...json(schemaOf(reply)) } }
        : { 101: { description: 'Upgraded' } }),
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
      securitySchemes: { bearer: { type: 'http', scheme: 'bearer' } },
      schemas: { Failure: schemaOf(failure) },
    },
  };
}
