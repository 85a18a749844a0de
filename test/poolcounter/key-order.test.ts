import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { KeyOrder } from '../../cli/poolcounter/key-order.ts';
import { LockError } from '../../sdk/index.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { serve } from '../support/serve.ts';
import { dial, startGateway } from './wire.ts';

test('the holders of a key wait out a silent service together, whether they release or hang up', async () => {
  const service = await serve();
  onTestFinished(service.stop);
  const proxy = await faultProxy(service);
  onTestFinished(proxy.stop);
  const gateway = await startGateway({ ...service, url: proxy.url }, '--fallback', 'memory', '--ttl', '1h');
  // One timeout for each would be two minutes.
  const holders = await Promise.all(Array.from({ length: 60 }, () => dial(gateway)));
  for (const holder of holders) expect(await holder.ask('ACQ4ME search 60 60')).toBe('LOCKED');
  proxy.set('silent');
  for (const [at, holder] of holders.entries()) {
    if (at % 3 > 0) await holder.write('RELEASE\n');
    if (at % 3 < 2) await holder.hangUp();
  }
  // A limit of one is met only if every holder before it has left the fallback.
  expect(await (await dial(gateway)).ask('ACQ4ME search 1 9 20')).toBe('LOCKED');
  for (const holder of holders.filter((_, at) => at % 3 === 2)) expect(await holder.read()).toBe('RELEASED');
}, 40_000);

/** Steps on one key that end only when told, before a service that answers `inspect` as given. */
function stuckSteps(inspect, state = 'up') {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const order = new KeyOrder({ inspect, health: { state } });
  const started = [];
  const add = () => order.add(['key'], Promise.resolve(), () => new Promise((end) => started.push(end)));
  async function pass(ms) {
    await vi.advanceTimersByTimeAsync(ms);
    for (let turns = 0; turns < 10; turns++) await nextTurn();
    return started.length;
  }
  for (let count = 0; count < 3; count++) add();
  return { started, add, pass };
}

test('a slow service that still answers keeps the order, however long a step takes', async () => {
  const { started, pass } = stuckSteps(() => new Promise((answer) => setTimeout(answer, 1500)));
  expect(await pass(60_000)).toBe(1);
  started[0]();
  expect(await pass(60_000)).toBe(2);
});

test('the order is back as soon as the service is', async () => {
  const inspect = vi.fn().mockRejectedValue(new LockError('unavailable', 'Silent.'));
  const { add, pass } = stuckSteps(inspect);
  expect(await pass(500)).toBe(3);
  inspect.mockResolvedValue({});
  while (inspect.mock.settledResults.at(-1).type !== 'fulfilled') await nextTurn();
  add();
  add();
  expect(await pass(60_000)).toBe(4);
});

test('a service that is marked down is not waited for again', async () => {
  const { started, pass } = stuckSteps(() => new Promise(() => {}), 'down');
  expect(await pass(50)).toBe(3);
  for (const end of started) end();
});
