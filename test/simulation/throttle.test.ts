import { expect, test } from 'vitest';
import { scene } from './scene.ts';

const RATE = { rate: 10, perMs: 60_000, waitMs: 0 };

test('a refund that reaches the key again after a restart counts once', async () => {
  const s = scene('http');
  const object = s.service.object('api');
  const call = (request) => s.finish(object.instance.call(request, undefined));
  const { status: _, ...spent } = await call({ op: 'throttle', id: 'first', cost: 10, ...RATE });
  await call({ ...spent, op: 'settle', actual: 7 });
  object.restart();
  await call({ ...spent, op: 'settle', actual: 7 });
  expect((await call({ op: 'status' })).rate.spent).toBe(7);
});

test('a refund whose reply is lost is not sent again', async () => {
  const s = scene('http');
  const { locks, events } = s.client();
  const spend = await s.finish(locks.throttle('api', { ...RATE, cost: 5 }));
  s.faults.plan('lost reply', /settle/);
  await s.finish(spend.settle(2));
  expect(events).toContain('degraded');
  expect((await s.finish(locks.inspect('api'))).rate.spent).toBe(2);
});
