import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { systemClock } from '../../src/leasing/runtime.ts';
import { callBoard } from '../../src/service/board/board-stub.ts';
import { inSeconds, sign } from '../access/sign.ts';
import { serve } from '../support/serve.ts';
import { chromiumPath, launchChromium, NO_CHROMIUM } from './chromium.ts';

const skipped = !chromiumPath && process.env.CI !== 'true';
if (skipped) process.stderr.write(`Skipped the tests in a browser. ${NO_CHROMIUM}\n`);

const HOSTILE = '<img src=x onerror=alert(1)>';

describe.skipIf(skipped)('in Chromium', () => {
  let browser: Awaited<ReturnType<typeof launchChromium>>;
  let service: Awaited<ReturnType<typeof serve>>;
  let listed: string;
  let unlisted: string;
  let sdk: string;

  /** Someone's own site: it has the SDK as a module, and the service mounted at /ops/locks. */
  const site = createServer((incoming, response) => {
    const [, path] = /^\/ops\/locks\/?(.*)/.exec(incoming.url) ?? [];
    if (path === undefined) {
      const isSdk = incoming.url === '/herdlock.js';
      response
        .writeHead(200, { 'content-type': isSdk ? 'text/javascript' : 'text/html' })
        .end(isSdk ? sdk : '');
      return;
    }
    const { method, headers } = incoming;
    const passed = request(`${service.url}/${path}`, { method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(passed.on('error', () => response.destroy()));
  });

  beforeAll(async () => {
    browser = await launchChromium();
    await once(site.listen(0, '127.0.0.1'), 'listening');
    listed = `http://127.0.0.1:${site.address().port}`;
    unlisted = `http://localhost:${site.address().port}`;
    service = await serve({ env: { HERDLOCK_ORIGINS: listed } });
    const input = fileURLToPath(new URL('../../dist/index.js', import.meta.url));
    sdk = (await Rolldown.build({ input, platform: 'browser', write: false })).output[0].code;
  });

  afterAll(async () => {
    await browser?.close();
    site.close();
    await service?.stop();
  });

  async function visit(url, options = {}) {
    const page = await browser.newPage(options);
    onTestFinished(() => page.close());
    const seen = { urls: [], faults: [] };
    page.on('request', (each) => seen.urls.push(each.url()));
    page.on('pageerror', (error) => seen.faults.push(error.message));
    page.on('dialog', (dialog) => seen.faults.push('a script opened a dialog') && dialog.dismiss());
    page.on(
      'console',
      (line) => /Content Security|Trusted/i.test(line.text()) && seen.faults.push(line.text()),
    );
    await page.goto(url);
    async function signIn(token) {
      await page.getByLabel('Token').fill(token);
      await page.keyboard.press('Enter');
    }
    const focused = () => page.evaluate(() => document.activeElement.textContent);
    const rows = (id) => page.locator(`#${id} tr`).allInnerTexts();
    return { page, seen, signIn, focused, rows };
  }

  /** Takes the key, with `waiters` behind it. `join` adds more, and gives the first one's promise. */
  async function crowd(key, owner, waiters) {
    const locks = createLocks({
      backend: edge({ url: service.url, token: service.token, timeoutMs: 30_000 }),
    });
    onTestFinished(() => locks.close());
    const lease = await locks.acquire(key, { owner, ttlMs: 600_000 });
    function join(count) {
      const waits = Array.from({ length: count }, () =>
        locks.acquire(key, { owner: 'next', waitMs: Infinity }),
      );
      return Promise.any(waits).catch(() => {});
    }
    return { lease, join, next: join(waiters) };
  }

  test('someone with only a keyboard signs in, sees a queue grow and forces a release, and markup stays text', async () => {
    const { page, seen, signIn, focused, rows } = await visit(service.url);
    await signIn('wrong');
    await page.getByRole('alert').getByText('The token is wrong').waitFor();
    await signIn(service.token);
    await page.getByText('No key has waiters').waitFor();

    const stuck = await crowd(HOSTILE, '<b>web-1</b>', 1);
    await crowd('other', 'web-2', 2);
    await expect
      .poll(() => rows('keys'))
      .toEqual([expect.stringMatching(/^other\s+web-2\s+2\s/), expect.stringContaining(HOSTILE)]);
    for (let tabs = 0; tabs < 3; tabs++) await page.keyboard.press('Tab');
    expect(await focused()).toBe(HOSTILE);

    // The focused row moves to the top.
    stuck.join(4);
    await expect
      .poll(async () => (await rows('keys'))[0])
      .toMatch(/^<img src=x onerror=alert\(1\)>\s+<b>web-1<\/b>\s+5\s/);
    expect(await page.getByRole('img').getAttribute('aria-label')).toContain('7 now');
    expect(await focused()).toBe(HOSTILE);
    await page.keyboard.press('Enter');
    await expect.poll(() => rows('waiters')).toHaveLength(5);

    await page.keyboard.press('Tab');
    await page.keyboard.press('Enter');
    const question = await page.getByRole('dialog').innerText();
    for (const fact of [HOSTILE, '<b>web-1</b>', `${stuck.lease.fence}`]) expect(question).toContain(fact);
    expect(await focused()).toBe('Cancel');
    await page.keyboard.press('Enter');
    await stuck.lease.renew();

    for (const key of ['Enter', 'Tab', 'Enter']) await page.keyboard.press(key);
    const { fence } = await stuck.next;
    await page.getByText(`Released fence ${stuck.lease.fence}.`).waitFor();
    await expect.poll(() => rows('holders')).toEqual([expect.stringContaining(`${fence}`)]);
    await expect.poll(() => stuck.lease.signal.aborted).toBe(true);

    expect(await page.locator('img, b').count()).toBe(0);
    expect(seen.faults).toEqual([]);
    expect(seen.urls.filter((url) => !url.startsWith(service.url) || url.includes(service.token))).toEqual(
      [],
    );
  });

  test('a release that is confirmed late spares the next holder', async () => {
    const { lease, next } = await crowd('late', 'web-1', 2);
    const { page, signIn } = await visit(service.url);
    await signIn(sign({ prefix: 'late', admin: true }, service.token));
    await page.getByRole('button', { name: 'late' }).click();
    await page.getByRole('button', { name: 'Force release' }).click();
    await lease.release();
    const successor = await next;
    await page.getByRole('dialog').getByRole('button', { name: 'Force release' }).click();
    await page.getByText('had ended already').waitFor();
    await successor.renew();
  });

  test('under a path and on a phone, a scoped token sees its own keys and cannot force them', async () => {
    await crowd(`team:${'long'.repeat(60)}`, 'h'.repeat(128), 1);
    await crowd('elsewhere', 'web-2', 1);
    const { page, seen, signIn, rows } = await visit(`${listed}/ops/locks`, {
      viewport: { width: 320, height: 640 },
    });
    await signIn(sign({ prefix: 'team:' }, service.token));
    await page.getByRole('button', { name: 'team:' }).click();
    await page.getByRole('button', { name: 'Force release' }).click();
    await page.getByRole('dialog').getByRole('button', { name: 'Force release' }).click();
    await page.getByRole('alert').getByText('may not force a release').waitFor();
    expect(await rows('keys')).toHaveLength(1);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(320);

    const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    const light = await background();
    await page.emulateMedia({ colorScheme: 'dark' });
    expect(await background()).not.toBe(light);

    await page.getByRole('button', { name: 'Sign out' }).click();
    expect(await page.content()).not.toContain('team:long');
    expect(seen.faults).toEqual([]);
  });

  test('keys that differ only in their outer spaces look different', async () => {
    for (const key of ['pad', 'pad ', 'pad\u00a0', ' pad']) await crowd(key, 'web-1', 1);
    const { page, signIn } = await visit(service.url);
    await signIn(service.token);
    await expect
      .poll(async () => (await page.getByRole('button', { name: 'pad' }).allInnerTexts()).sort())
      .toEqual(['\\u0020pad', 'pad', 'pad\\u0020', 'pad\\u00a0']);
  });

  test('with no list of busy keys, a key is still opened by its name and forced', async () => {
    const { lease } = await crowd('by name', 'web-1', 0);
    const { page, signIn } = await visit(service.url);
    const json = await callBoard(undefined, { op: 'list', prefix: '' }, systemClock);
    await page.route('**/v1/keys?*', (route) => route.fulfill({ status: 503, json }));
    await signIn(service.token);
    await page.getByRole('alert').getByText('no BOARD binding').waitFor();
    await page.getByLabel('Filter by prefix').fill('by name');
    await page.keyboard.press('Enter');
    await page.getByRole('button', { name: 'Force release' }).click();
    await page.getByRole('dialog').getByRole('button', { name: 'Force release' }).click();
    await page.getByText(`Released fence ${lease.fence}.`).waitFor();
  });

  /** For each transport, what the built SDK gets in a page of `origin`: the lease's scope, or the error's code. */
  async function lockFrom(origin, token, key) {
    const { page } = await visit(origin);
    await page.addScriptTag({
      type: 'module',
      content: "import * as sdk from '/herdlock.js'; window.herdlock = sdk;",
    });
    await page.waitForFunction(() => window.herdlock);
    return page.evaluate(
      async ({ url, token, key }) => {
        const outcomes = [];
        for (const transport of ['auto', 'websocket', 'http']) {
          const locks = herdlock.createLocks({
            backend: herdlock.edge({ url, token, transport, timeoutMs: 30_000 }),
          });
          const work = async (lease) =>
            `${lease.scope}, ${(await locks.inspect(key)).holders.length} holding`;
          outcomes.push(await locks.withLock(key, work).catch((error) => error.code));
          await locks.close();
        }
        return outcomes;
      },
      { url: service.url, token, key },
    );
  }

  test.each([
    ['a listed origin takes a lock', () => listed, {}, 'global, 1 holding'],
    [
      'a listed origin hears that its token has expired',
      () => listed,
      { exp: inSeconds(-1) },
      'unauthorized',
    ],
    ['a listed origin hears that the key is not its own', () => listed, { prefix: 'other:' }, 'forbidden'],
    ['an unlisted origin is refused', () => unlisted, {}, 'unavailable'],
  ])('the SDK in a page of %s', async (_, origin, claims, outcome) => {
    const token = sign({ prefix: 'page:', ...claims }, service.token);
    expect(await lockFrom(origin(), token, 'page:1')).toEqual([outcome, outcome, outcome]);
  });
});
