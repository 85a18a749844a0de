import { expect, test } from 'vitest';
import { newKey } from '../support/wire.ts';
import { refusal, served } from './served.ts';

// As it is when pasted into a prompt. The second has characters that base64url spells its own way.
const [NEW, OLD] = ['new-secret-0123456789', 'old>>>secret???0123456789'];
const { url, raw, open, output } = await served({ token: `${NEW}, ${OLD},\n` });
const statusWith = (authorization) => raw('/v1/status?key=a', { headers: { authorization } });
const offer = (token) => ['herdlock.v1', `bearer.${Buffer.from(token).toString('base64url')}`];

test.for([`Bearer ${NEW}`, `Bearer ${OLD}`, `bearer ${NEW}`, `BEARER   ${NEW}\n`])(
  '%j is let in',
  async (header) => {
    expect(await statusWith(header)).toMatchObject({ code: 200 });
  },
);

test.for([
  '',
  'Bearer ',
  'Bearer ,',
  NEW,
  `Basic ${NEW}`,
  `Bearer ${NEW.slice(0, -1)}`,
  `Bearer ${NEW}${NEW}`,
  `Bearer ${NEW.toUpperCase()}`,
  `Bearer ${NEW}, ${OLD}`,
])('%j is unauthorized', async (header) => {
  const reply = await statusWith(header);
  expect(reply).toEqual(refusal(401, 'unauthorized', 'token'));
  expect(reply.message + output()).not.toContain(NEW);
});

test('every /v1 route asks for the token before anything else, and none takes it from the URL', async () => {
  const { paths } = await (await fetch(`${url}/openapi.json`)).json();
  const guarded = Object.entries(paths).filter(([path]) => path.startsWith('/v1/'));
  expect(guarded.length).toBeGreaterThanOrEqual(8);
  for (const [path, methods] of guarded) {
    const method = Object.keys(methods)[0].toUpperCase();
    const response = await fetch(`${url}${path}?token=${NEW}&access_token=${NEW}`, { method });
    expect([path, response.status, response.headers.get('www-authenticate')]).toEqual([path, 401, 'Bearer']);
  }
});

test.for([[[]], [['herdlock.v1']], [offer(NEW)], [['herdlock.v1', 'pass.!']]])(
  'a socket that offers %j is unauthorized',
  async ([protocols]) => {
    await expect(open(newKey(), protocols, {})).rejects.toThrow('401');
  },
);
