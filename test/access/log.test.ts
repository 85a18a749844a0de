import { expect, onTestFinished, test } from 'vitest';
import { rationed } from '../../src/server/log.ts';
import { serve } from '../support/serve.ts';
import { HOUR_MS, newId, routes } from '../support/wire.ts';
import { sign } from './sign.ts';

test('expiries, forced releases and refusals are logged once each, with no id and no token', async () => {
  const service = await serve();
  onTestFinished(() => service.stop());
  const api = routes(service.url, service.token);
  const lines = () => (service.output().match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line));
  const [token, wrong] = [sign({ prefix: 'mine:' }, service.token), sign({ prefix: '' }, 'another')];
  const ids = [newId(), newId(), newId()];
  const key = 'two\nlines\u009b\u007f\u202e\u200f\u2028';

  // A release is no expiry, even when minHoldMs ends after it.
  await api.post('release', await api.post('acquire-for-me', { key, minHoldMs: 100, ttlMs: HOUR_MS }));
  const expired = await api.post('acquire-for-me', { key, id: ids[0], ttlMs: 100, owner: 'a' });
  const forced = await api.post('acquire-for-me', { key, id: ids[1], ttlMs: HOUR_MS, owner: 'b' });
  await api.post('acquire-for-me', { key, id: ids[2], waitMs: 0 });
  await api.post('acquire-for-me', { key, id: ids[2], waitMs: 1, owner: 'c' });
  await api.post('acquire-for-me', { key, id: ids[2], maxQueue: 0 });
  await api.post('force-release', { key });
  await routes(service.url, token).post('renew', forced);
  await routes(service.url, wrong).raw(`/v1/${wrong}`);
  await api.raw(`/v1/status?${service.token}`);

  const [ms, message] = [expect.any(Number), expect.any(String)];
  const time = expect.stringMatching(/^\d{4}-.*Z$/);
  const expected = [
    { event: 'expired', key, owner: 'a', fence: expired.fence, heldMs: ms },
    { event: 'refused', key, status: 'timeout', owner: 'c', waitedMs: ms },
    { event: 'refused', key, status: 'queue_full' },
    { event: 'forced', key, owner: 'b', fence: forced.fence, heldMs: ms },
    { event: 'force-release', key, subject: null, reason: null, status: 'released', count: 1 },
    { event: 'refused', status: 'forbidden', route: '/v1/renew', message },
    { event: 'refused', status: 'unauthorized', message },
    { event: 'refused', status: 'invalid', route: '/v1/status' },
  ];
  await expect.poll(lines).toEqual(expected.map((line) => ({ time, ...line })));
  expect(service.output()).not.toMatch(/[\u007f-\u009f\u202e\u200f\u2028]/);
  for (const secret of [...ids, token, wrong, service.token]) expect(service.output()).not.toContain(secret);
});

test('a flood of refusals is cut to 20 lines a second, and the next line counts the rest', () => {
  const lines = [];
  let nowMs = 0;
  const log = rationed(
    (line) => lines.push(line),
    () => nowMs,
  );
  for (let count = 0; count < 100; count++) log({});
  nowMs = 1000;
  log({});
  log({});
  expect(lines).toEqual([...Array(20).fill({}), { skipped: 80 }, {}]);
});
