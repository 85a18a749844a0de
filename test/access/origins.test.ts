import { afterAll, beforeAll, expect, test } from 'vitest';
import { serve } from '../support/serve.ts';
import { handshake } from './handshake.ts';

const LISTED = 'https://app.example.com';

let service: Awaited<ReturnType<typeof serve>>;
beforeAll(async () => {
  service = await serve({
    env: { HERDLOCK_ORIGINS: 'HTTPS://App.example.com:443/, capacitor://localhost,*,null,' },
  });
});
afterAll(() => service.stop());

async function from(origin, path, { method = 'GET', token = service.token } = {}) {
  const response = await fetch(service.url + path, {
    method,
    headers: { origin, authorization: `Bearer ${token}` },
  });
  await response.arrayBuffer();
  return [response.status, response.headers.get('access-control-allow-origin')];
}

const socketFrom = (origin) =>
  handshake(service.url, 'key', { authorization: `Bearer ${service.token}`, ...(origin && { origin }) });

test.each([LISTED, 'capacitor://localhost'])('%s can read every reply, failures too', async (origin) => {
  expect(await from(origin, '/v1/release', { method: 'OPTIONS', token: '' })).toEqual([204, origin]);
  expect(await from(origin, '/healthz')).toEqual([200, origin]);
  expect(await from(origin, '/v1/status?key=a')).toEqual([200, origin]);
  expect(await from(origin, '/v1/status?key=a', { token: 'wrong' })).toEqual([401, origin]);
  expect(await from(origin, '/v1/status')).toEqual([400, origin]);
  expect(await from(origin, '/nowhere')).toEqual([404, origin]);
  expect(await socketFrom(origin)).toBe(101);
});

test.each([
  'https://example.com',
  'http://app.example.com',
  `${LISTED}:8443`,
  `${LISTED}.example.org`,
  'null',
])('%s passes no preflight, reads no reply and opens no socket', async (origin) => {
  expect(await from(origin, '/v1/release', { method: 'OPTIONS' })).toEqual([403, null]);
  expect(await from(origin, '/healthz')).toEqual([200, null]);
  expect(await socketFrom(origin)).toBe(403);
});

test("a socket opens from the service's own origin, behind TLS too, and from a client with none", async () => {
  for (const origin of [service.url, service.url.replace('http', 'https'), undefined]) {
    expect(await socketFrom(origin)).toBe(101);
  }
});
