import { spawnSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { sign } from '../access/sign.ts';
import { served } from '../service/served.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { HOUR_MS } from '../support/wire.ts';

const PROMTOOL = '.tools/promtool';
const lacksPromtool = !existsSync(PROMTOOL) && !process.env.CI;
const { url, token, dataDir, post, untilWaiting } = await served();
const alerts = docBlocks('docs/operating.md').find(({ heading }) => heading.includes('Metrics')).code;

const scrape = (bearer = token) =>
  fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${bearer}` } });
const text = async () => (await scrape()).text();
async function samples() {
  const lines = [...(await text()).matchAll(/^herdlock_(\S+) (\S+)$/gm)];
  return Object.fromEntries(lines.map(([, name, value]) => [name, Number(value)]));
}

test('the metrics follow holders, waiters and their ends, and name no key', async () => {
  const key = 'private-name';
  const held = await post('acquire-for-me', { key, ttlMs: HOUR_MS });
  await post('acquire-for-me', { key, waitMs: 0 });
  const next = post('acquire-for-me', { key, ttlMs: 100 });
  await untilWaiting(key, 1);
  expect(await samples()).toMatchObject({
    keys: 1,
    holders: 1,
    waiters: 1,
    storage_up: 1,
    expiries_total: 0,
  });
  expect(await text()).not.toContain(key);

  await post('release', held);
  await next;
  await expect.poll(samples).toMatchObject({
    keys: 0,
    holders: 0,
    waiters: 0,
    expiries_total: 1,
    'outcomes_total{status="locked"}': 2,
    'outcomes_total{status="timeout"}': 1,
    'outcomes_total{status="released"}': 1,
    wait_seconds_count: 1,
    hold_seconds_count: 2,
  });
  const { commit_seconds_count, hold_seconds_sum } = await samples();
  expect(commit_seconds_count).toBeGreaterThanOrEqual(2);
  expect(hold_seconds_sum).toBeGreaterThanOrEqual(0.1);
});

test("they need a token for every key or for /metrics, and a tenant's does not do", async () => {
  const bearers = ['wrong', ...['tenant:', '/', '', '/metrics'].map((prefix) => sign({ prefix }, token))];
  const replies = await Promise.all(bearers.map((bearer) => scrape(bearer)));
  expect(replies.map(({ status }) => status)).toEqual([401, 403, 403, 200, 200]);
});

test('the alerts in the docs use metrics that exist', async () => {
  const printed = await text();
  const names = alerts.match(/herdlock_\w+/g);
  expect(names).toHaveLength(3);
  for (const name of names) expect(printed).toMatch(new RegExp(`^${name}[ {]`, 'm'));
});

test.skipIf(lacksPromtool)('promtool (.ci/fetch-promtool) accepts the metrics and the alerts', async () => {
  const check = (args, input) => spawnSync(PROMTOOL, ['check', ...args], { input, encoding: 'utf8' });
  expect(check(['metrics'], await text())).toMatchObject({ status: 0, stderr: '' });
  const rules = join(dataDir, 'rules.yml');
  writeFileSync(rules, alerts);
  expect(check(['rules', rules])).toMatchObject({ status: 0, stdout: expect.stringContaining('3 rules') });
});
