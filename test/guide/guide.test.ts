import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { faultProxy } from '../support/fault-proxy.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { serve } from '../support/serve.ts';
import { openShop } from './shop.ts';

const service = await serve();
const backend = edge({ url: service.url, token: service.token, timeoutMs: PATIENT_MS });
const locks = createLocks({ backend, prefix: 'shop/' });
const shop = await openShop(service, 'first');
const { provider } = shop;
afterAll(async () => {
  await shop.close();
  await service.stop();
});
const servers = [];
beforeAll(async () => void servers.push(await shop.startServer(), await shop.startServer()));

const untilWaiting = (key, count) => expect.poll(async () => (await locks.inspect(key)).waiting).toBe(count);
const postMany = (count, path) =>
  Promise.all(Array.from({ length: count }, (_, at) => servers[at % 2].post(path)));
const statuses = async (responses) => (await responses).map(({ status }) => status);

test('two coupons for one cart both count', async () => {
  const coupons = postMany(2, '/coupons/eve/spring');
  await untilWaiting('cart:eve', 1);
  for (const number of [1, 2]) (await provider.call('discount', number)).answer('3');
  expect((await Promise.all((await coupons).map((each) => each.json()))).sort()).toEqual([-3, -6]);
});

test('a payment is tried again after a failure, and not after a success or with another card', async () => {
  const clicks = postMany(3, '/pay/42/visa');
  await untilWaiting('charge:42', 2);
  (await provider.call('charge', 1)).answer('', 502);
  (await provider.call('charge', 2)).answer('receipt');
  expect((await statuses(clicks)).sort()).toEqual([200, 200, 500]);
  expect(await (await servers[0].post('/pay/42/visa')).json()).toBe('receipt');
  expect((await servers[0].post('/pay/42/amex')).ok).toBe(false);
  expect(provider.callsTo('charge')).toHaveLength(2);
});

test('thirty additions to a cart all count', async () => {
  provider.answers.price = '5';
  await postMany(29, '/carts/ann/tea');
  expect(await (await servers[0].post('/carts/ann/tea')).json()).toEqual({ total: 150 });
});

test("a holder that lost its lease cannot overwrite its successor's count", async () => {
  using db = new DatabaseSync(shop.database, { timeout: 10_000 });
  db.exec("INSERT INTO stock (item, count) VALUES ('tea', 10)");
  const old = servers[0].post('/restock/tea');
  const delayed = await provider.call('delivered', 1);
  await locks.forceRelease('stock:tea');
  const next = servers[1].post('/restock/tea');
  (await provider.call('delivered', 2)).answer('5');
  expect((await next).status).toBe(200);
  delayed.answer('1');
  expect([(await old).status, db.prepare('SELECT count FROM stock').get().count]).toEqual([500, 15]);
});

test('a stampede on two servers ranks once, and both cache the result', async () => {
  const ask = () =>
    Promise.all([...servers, ...servers].map(async ({ get }) => (await get('/bestsellers')).text()));
  const herd = ask();
  await untilWaiting('bestsellers', 1);
  (await provider.call('rank', 1)).answer('tea');
  expect([...new Set([...(await herd), ...(await ask())])]).toEqual([expect.stringContaining('"tea"')]);
  expect(provider.callsTo('rank')).toHaveLength(1);
});

test('two servers together ask for three quotes at a time', async () => {
  const quotes = postMany(10, '/quote/home');
  await untilWaiting('quotes', 7);
  await provider.call('quote', 3);
  expect(provider.callsTo('quote')).toHaveLength(3);
  provider.answers.quote = '4';
  for (const { answer } of provider.callsTo('quote')) answer('4');
  expect(await statuses(quotes)).toEqual(Array(10).fill(200));
});

test('a report that fails on one host is sent by the next, and not by a host that starts late', async () => {
  const hosts = [shop.start('report.ts', '7'), shop.start('report.ts', '7')];
  await untilWaiting('report:7', 1);
  const first = await provider.call('report', 1);
  provider.answers.report = 'sent';
  first.answer('', 502);
  expect((await Promise.all(hosts.map(({ exited }) => exited))).sort()).toEqual([0, 1]);
  for (const tick of ['7', '8']) expect(await shop.start('report.ts', tick).exited).toBe(0);
  expect(provider.callsTo('report').map(({ id }) => id)).toEqual(['7', '7', '8']);
});

test("the gateway streams, lets one tenant past another's queue, and settles the tokens", async () => {
  const ask = (tenant, at = 0, signal?) => servers[at % 2].post(`/model/${tenant}`, { body: 'Why?', signal });
  const holders = async (key) => (await locks.inspect(key)).holders.length;
  const busy = [0, 1, 2, 3, 4].map(async (at) => (await ask('a', at)).text());
  await untilWaiting('model:tenant:a', 2);
  await provider.call('model', 3);

  const hangUp = new AbortController();
  const other = ask('b', 0, hangUp.signal);
  (await provider.call('model', 4)).response.write('{"text":"Well"}\n');
  const { value } = await (await other).body.getReader().read();
  expect([Buffer.from(value).toString(), await holders('model:calls')]).toEqual(['Well', 4]);
  hangUp.abort();
  await expect.poll(() => holders('model:tenant:b')).toBe(0);

  provider.answers.model = '{"text":"Be"}\n{"text":"cause"}\n{"tokens":7}\n';
  for (const { answer } of provider.callsTo('model').slice(0, 3)) answer(provider.answers.model);
  expect(await Promise.all(busy)).toEqual(Array(5).fill('Because'));
  // The call that was cut off keeps its estimate.
  expect((await locks.inspect('model:tokens')).rate.spent).toBe(5 * 7 + 1001);
  expect(await holders('model:calls')).toBe(0);
});

test("a worker passes a busy customer's jobs by, and they run later", async () => {
  using db = new DatabaseSync(shop.database, { timeout: 10_000 });
  db.exec("INSERT INTO jobs (id, customer) VALUES ('a1', 'a'), ('a2', 'a'), ('a3', 'a'), ('b1', 'b')");
  const workers = [shop.start('worker.ts'), shop.start('worker.ts')];
  await provider.call('export', 2);
  const running = provider.callsTo('export');
  expect(running.map(({ id }) => id[0]).sort()).toEqual(['a', 'b']);
  provider.answers.export = '';
  for (const { answer } of running) answer();
  await expect.poll(() => db.prepare('SELECT id FROM jobs').all()).toEqual([]);
  expect(provider.callsTo('export')).toHaveLength(4);
  for (const worker of workers) worker.kill('SIGKILL');
});

test('a follower sees the lead pass on when the leader stops, and when it loses its lease', async () => {
  provider.answers.poll = '';
  const follower = shop.start('follower.ts');
  const untilLeader = (name) => expect.poll(follower.output).toMatch(new RegExp(`leader: ${name}\n$`));
  await untilLeader('none');
  const first = shop.start('leader.ts', 'first');
  await untilLeader('first');
  const { id: term } = await provider.call('poll', 1);
  const second = shop.start('leader.ts', 'second');
  await untilWaiting('leader', 1);

  await locks.forceRelease('leader');
  await untilLeader('second');
  await untilWaiting('leader', 1);
  second.kill('SIGTERM');
  expect(await second.exited).toBe(0);
  await untilLeader('first');
  await expect.poll(() => provider.callsTo('poll').at(-1).id).not.toBe(term);
  for (const child of [first, follower]) child.kill('SIGKILL');
});

test('at shutdown, a waiting request gets 503 and a running one finishes', async () => {
  const server = await shop.startServer();
  const charges = provider.callsTo('charge').length;
  const running = server.post('/pay/43/visa');
  const charge = await provider.call('charge', charges + 1);
  const waiting = server.post('/pay/43/visa');
  await untilWaiting('charge:43', 1);
  server.kill('SIGTERM');
  expect((await waiting).status).toBe(503);
  charge.answer();
  expect([(await running).status, await server.exited]).toEqual([200, 0]);
  expect((await locks.inspect('charge:43')).holders).toEqual([]);
});

test("in an outage, the production client's carts go on and its payments do not", async () => {
  const proxy = await faultProxy(service);
  const production = await openShop({ url: proxy.url, token: service.token }, 'last');
  onTestFinished(() => Promise.all([production.close(), proxy.stop()]));
  Object.assign(production.provider.answers, { price: '5', charge: '' });
  const { post, output } = await production.startServer();
  expect((await post('/pay/1/visa')).status).toBe(200);
  proxy.set('refuse');
  expect(await statuses(Promise.all([post('/carts/bob/tea'), post('/pay/2/visa')]))).toEqual([200, 503]);
  await expect.poll(output).toContain('locks: fallback cart:bob');
});

test("the guide's own test passes", async () => {
  const fresh = await openShop(service, 'first');
  onTestFinished(fresh.close);
  writeFileSync(join(fresh.folder, 'vitest.config.js'), 'export default { test: { testTimeout: 60_000 } };');
  const vitest = fresh.start(resolve('node_modules/vitest/vitest.mjs'), 'run');
  expect([await vitest.exited, vitest.output()]).toEqual([0, expect.stringMatching(/Tests +1 passed/)]);
});
