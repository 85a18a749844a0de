import { expect, test } from 'vitest';
import { HOUR_MS, newKey } from '../support/wire.ts';
import { served } from './served.ts';

const { url, raw, send, untilWaiting } = await served();
const api = await (await fetch(`${url}/openapi.json`)).json();
const resolve = (ref) =>
  ref
    .split('/')
    .slice(1)
    .reduce((node, name) => node?.[name], api);

const TYPES = {
  null: (value) => value === null,
  integer: Number.isInteger,
  array: Array.isArray,
  object: (value) => value?.constructor === Object,
};
/** The keywords that the document uses. Stricter than JSON Schema: every field of an object must be described. */
const KEYWORDS = {
  $ref: (ref, value) => matches(resolve(ref), value),
  type: (types, value) => [types].flat().some((type) => TYPES[type]?.(value) ?? typeof value === type),
  const: (only, value) => value === only,
  enum: (choices, value) => choices.includes(value),
  anyOf: (schemas, value) => schemas.some((schema) => matches(schema, value)),
  required: (names, value) => names.every((name) => name in value),
  properties: (fields, value) =>
    Object.keys(value).every((name) => fields[name] && matches(fields[name], value[name])),
  items: (schema, value) => value.every((item) => matches(schema, item)),
  pattern: (pattern, value) => new RegExp(pattern).test(value),
  minimum: (min, value) => value >= min,
  maximum: (max, value) => value <= max,
  minLength: (min, value) => value.length >= min,
  maxLength: (max, value) => value.length <= max,
  minItems: (min, value) => value.length >= min,
  maxItems: (max, value) => value.length <= max,
  additionalProperties: () => true,
  description: () => true,
};
const matches = (schema, value) =>
  Object.entries(schema).every(([word, rule]) => KEYWORDS[word](rule, value));
const schemaIn = (part) => part.content['application/json'].schema;

function expectDescribed(operation, { code, ...reply }) {
  expect(reply).toSatisfy(() =>
    matches(schemaIn(operation.responses[code] ?? operation.responses.default), reply),
  );
  return reply;
}

async function post(op, body, status) {
  const operation = api.paths[`/v1/${op}`].post;
  expect(matches(schemaIn(operation.requestBody), body), JSON.stringify(body)).toBe(status !== 'invalid');
  const reply = expectDescribed(operation, await send(op, body));
  expect(reply.status).toBe(status);
  return reply;
}

test('it is an OpenAPI 3.1 document whose references and security schemes all resolve', () => {
  expect(api).toMatchObject({ openapi: '3.1.0', info: { title: 'Herdlock', version: expect.any(String) } });
  const refs = [...JSON.stringify(api).matchAll(/"\$ref":"(.*?)"/g)].map(([, ref]) => ref);
  expect(refs).not.toEqual([]);
  expect(refs.filter((ref) => !ref.startsWith('#/') || !resolve(ref))).toEqual([]);

  const operations = Object.values(api.paths).flatMap(Object.values);
  expect(new Set(operations.map(({ operationId }) => operationId)).size).toBe(operations.length);
  for (const { security, responses } of operations) {
    for (const name of security.flatMap(Object.keys))
      expect(api.components.securitySchemes).toHaveProperty(name);
    for (const response of Object.values(responses)) expect(response.description).toBeTruthy();
  }
});

test('real requests and their replies match it, and a request that it rules out is refused', async () => {
  const key = newKey();
  const terms = {
    limit: 2,
    weight: 2,
    ttlMs: HOUR_MS,
    waitMs: 0,
    graceMs: 1,
    minHoldMs: 0,
    maxQueue: 5,
    owner: 'ann',
  };
  const held = await post('acquire-for-me', { key, ...terms }, 'locked');
  await post('acquire-for-me', { key, waitMs: 0 }, 'timeout');
  await post('acquire-for-me', { key, ttlMs: 99 }, 'invalid');
  await post('acquire-for-me', { key, ttl: 500 }, 'invalid');
  const done = post('acquire-for-any', { key, limit: 2 }, 'done');
  await untilWaiting(key, 1);
  expectDescribed(api.paths['/v1/status'].get, await raw(`/v1/status?key=${key}`));
  await post('release', { ...(await post('renew', held, 'renewed')), done: true, value: [{}] }, 'released');
  await done;

  const all = await post(
    'acquire-all',
    { keys: [newKey(), { key, shared: true }], ttlMs: HOUR_MS },
    'locked',
  );
  await post('acquire-all', { keys: [] }, 'invalid');
  expectDescribed(api.paths['/v1/status'].get, await raw(`/v1/status?key=${key}`));
  await post('renew', all, 'renewed');
  await post('pass', { key }, 'ok');
  await post('force-release', { key }, 'released');
  await post('release', all, 'not_held');
  expectDescribed(api.paths['/v1/token'].get, await raw('/v1/token'));
  expectDescribed(api.paths['/healthz'].get, await raw('/healthz'));
});

test('so do those of once, throttle and caps', async () => {
  const key = newKey();
  const attempt = await post('acquire-once', { key, fingerprint: 'a', ttlMs: HOUR_MS }, 'locked');
  await post('acquire-once', { key, fingerprint: 'b' }, 'mismatch');
  await post('release', { ...attempt, done: true, omitted: true }, 'released');
  await post('acquire-once', { key, fingerprint: 'a' }, 'done');
  const spent = await post('throttle', { key, rate: 1, perMs: HOUR_MS }, 'spent');
  await post('throttle', { key, rate: 1, perMs: HOUR_MS, waitMs: 0 }, 'timeout');
  await post('settle', { ...spent, actual: 2 }, 'settled');
  await post('set-limit', { key, limit: 0, forMs: HOUR_MS, reason: 'incident' }, 'ok');
  await post('forget', { key }, 'forgotten');
});
