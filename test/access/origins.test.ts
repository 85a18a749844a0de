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
])('%s reads one refusal, whatever it asks, and opens no socket', async (origin) => {
  expect(await from(origin, '/v1/release', { method: 'OPTIONS' })).toEqual([204, origin]);
  for (const path of ['/healthz', '/v1/status?key=a', '/v1/nowhere']) {
    for (const token of [service.token, 'wrong']) {
      expect(await from(origin, path, { token })).toEqual([403, origin]);
    }
  }
  expect(await from(origin, '/v1/acquire-for-me', { method: 'POST' })).toEqual([403, origin]);
  expect(await socketFrom(origin)).toBe(403);
});

test("the service's own page is served behind a proxy that rewrites Host", async () => {
  const statusOf = async (site) => {
    const headers = { origin: 'https://locks.example.com', 'sec-fetch-site': site };
    return (await (await fetch(`${service.url}/healthz`, { headers })).json()).status;
  };
  expect([await statusOf('same-origin'), await statusOf('same-site')]).toEqual(['ok', 'forbidden']);
});

test("a socket opens from the service's own origin, behind TLS too, and from a client with none", async () => {
  for (const origin of [service.url, service.url.replace('http', 'https'), undefined]) {
    expect(await socketFrom(origin)).toBe(101);
  }
});
