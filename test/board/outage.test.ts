// What the page says when the service, or the way to it, fails.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { systemClock } from '../../src/leasing/clock.ts';
import { callBoard } from '../../src/server/board/board-stub.ts';
import { sign } from '../access/sign.ts';
import { serve } from '../support/serve.ts';
import { HOUR_MS, newKey, routes } from '../support/wire.ts';
import { crowd, fakeList, manyKeys, PHONE, skipped, useChromium } from './visit.ts';

describe.skipIf(skipped)('in Chromium', () => {
  const visit = useChromium();
  let service: Awaited<ReturnType<typeof serve>>;
  let first: typeof service;
  beforeAll(async () => {
    service = first = await serve();
  });
  afterAll(async () => {
    await service?.stop();
    await first?.stop();
  });

  /** The board with a new key open, which web-1 holds. */
  async function openHeldKey(waiters = 0) {
    const key = newKey();
    const held = await crowd(service, key, waiters);
    const board = await visit(service.url);
    await board.signIn(service.token);
    await board.enter(key);
    await board.expectText('#key-note', `1 holding · ${waiters} waiting`);
    return { ...board, ...held };
  }

  const opacityOf = (page, selector) =>
    page.locator(selector).evaluate((each) => +getComputedStyle(each).opacity);

  const answering = (reply) => ({
    fail: (page) => page.route('**/v1/**', (route) => route.fulfill(reply)),
    mend: (page) => page.unrouteAll(),
  });
  const stopping = {
    fail: () => service.kill(),
    async mend() {
      const { port, token, dataDir } = service;
      service = await serve({ port, token, dataDir });
    },
  };
  const hanging = { fail: () => service.kill('SIGSTOP'), mend: () => service.kill('SIGCONT') };

  test.each([
    ['stops', stopping, 'cannot be reached'],
    ['hangs', hanging, 'does not answer'],
    [
      'answers 502 with JSON that has no message',
      answering({ status: 502, json: { error: 'upstream' } }),
      'HTTP 502',
    ],
    ['answers 200 with JSON that has no keys', answering({ json: { status: 'ok' } }), 'HTTP 200'],
    ["answers with a proxy's login page", answering({ status: 401, body: '<h1>Log in</h1>' }), 'HTTP 401'],
  ])('within 3 s after the service %s, a page that is scrolled down says so', async (_, fault, cause) => {
    const key = newKey();
    const api = routes(service.url, service.token);
    await api.post('acquire-for-me', { key, ttlMs: HOUR_MS });
    api.post('acquire-for-me', { key, waitMs: 120_000 }).catch(() => {});
    const { page, signIn, expectText, isInSight } = await visit(service.url, {
      viewport: { width: 600, height: 240 },
    });
    await signIn(service.token);
    await page.getByText(key).waitFor();
    await expectText('#liveness', 'Live');
    await page.getByText(key).scrollIntoViewIfNeeded();
    expect(await page.locator('main').evaluate((main) => main.scrollTop)).toBeGreaterThan(100);

    // The page's clock stands still from here, so that the machine's load has no say in the three seconds.
    await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 20_000);
    await expect.poll(() => page.clock.runFor(100).then(() => page.title())).toBe('Herdlock');
    await fault.fail(page);
    try {
      await page.clock.runFor(3000);
      await expectText('#notice', /Not live: data is \d+s old/);
      expect([await isInSight('#notice'), await page.title()]).toEqual([true, 'Not live · Herdlock']);
      for (const selector of ['#keys-table', '#overview dl'])
        expect(await opacityOf(page, selector)).toBeLessThan(1);
      expect(await page.getByRole('img').getAttribute('aria-label')).toContain('not known now');
      await page.clock.resume();
      await expectText('#notice', cause);
      await page.clock.fastForward(60_000);
      await expectText('#notice', /data is 1m \d+s old/);
    } finally {
      await fault.mend(page);
    }

    await expect.poll(() => page.locator('#notice').isVisible()).toBe(false);
    await expect.poll(() => opacityOf(page, '#keys-table')).toBe(1);
    const lines = (await page.locator('#chart-all').getAttribute('d')).split('M').slice(1);
    const xs = lines.map((line) => line.split('L').map(Number.parseFloat));
    const gapsS = xs.slice(1).map((line, at) => line[0] - xs[at].at(-1));
    expect(Math.max(...gapsS)).toBeGreaterThan(60);
  });

  test('an empty list is good news only while it is live, and a hidden tab neither asks nor looks live', async () => {
    const { page, signIn, expectText, urls } = await visit(service.url, PHONE);
    await signIn(sign({ prefix: 'quiet:' }, service.token));
    await expectText('#keys-note', 'No key that starts with quiet: has waiters');
    const setHidden = (value) =>
      page.evaluate((value) => {
        Object.defineProperty(document, 'hidden', { value, configurable: true });
        document.dispatchEvent(new Event('visibilitychange'));
      }, value);
    await setHidden(true);
    await expectText('#notice', 'tab is hidden');
    await expectText('#keys-note', 'does not mean that none is busy');
    const asked = urls.length;
    await page.clock.runFor(5000);
    expect(urls).toHaveLength(asked);
    await setHidden(false);
    await expectText('#keys-note', 'has waiters');
  });

  test('an answer that was held up on its way is not live', async () => {
    const { page, signIn, expectText } = await visit(service.url);
    const held = [];
    await page.route('**/v1/keys?*', (route) => held.push(route));
    await signIn(service.token);
    await expect.poll(() => held.length).toBe(1);
    await page.clock.runFor(8500);
    await expectText('#notice', 'no data yet');
    await held[0].fulfill({ json: { status: 'ok', keys: [], full: false } });
    await expectText('#notice', /data is \d+s old\. The service is slow/);
  });

  test('when only the chosen key fails, only it is dimmed, and the dialog promises nothing', async () => {
    const { page, expectText, askToForce } = await openHeldKey(1);
    await askToForce();
    await expectText('#confirm-forecast', 'next would get the key');
    await page.route('**/v1/status?*', (route) => route.abort());
    await expectText('#notice', 'This key is not live');
    await expectText('#confirm-forecast', 'not known');
    expect(await opacityOf(page, '#detail')).toBeLessThan(1);
    await expect.poll(() => opacityOf(page, '#keys-table')).toBe(1);
  });

  test('with no list of busy keys, a key is still opened by its name and forced', async () => {
    await crowd(service, 'by name', 0);
    const { page, signIn, expectText, enter, askToForce, confirm } = await visit(service.url);
    const json = await callBoard(undefined, { op: 'list', prefix: '' }, systemClock);
    await page.route('**/v1/keys?*', (route) => route.fulfill({ status: 503, json }));
    await signIn(service.token);
    await expectText('#notice', 'no BOARD binding');
    await expectText('#keys-note', 'not known');
    await enter('by name');
    await askToForce();
    await confirm();
    await expectText('#outcomes', 'Released.');
  });

  test('a full board and silent keys are announced above the rows', async () => {
    const { page, signIn, expectText, isInSight } = await visit(service.url);
    await fakeList(page, [...manyKeys(499), { key: 'silent', stale: true }], true);
    await signIn(service.token);
    await expectText('#keys-warning', /The board is full.* 1 key does not answer/);
    expect(await isInSight('#keys-warning')).toBe(true);
    await expectText('#total-keys', '500+');
    await page.getByLabel('Filter by prefix').fill('other');
    await expectText('#keys-note', 'No listed key starts with other');
  });

  test.each([
    ['is lost', (route) => route.abort()],
    ['never comes', () => {}],
    [
      'is unavailable',
      (route) => route.fulfill({ status: 503, json: { status: 'unavailable', message: 'No.' } }),
    ],
  ])(
    'when the reply to a forced release %s, the page says "not known", and then the truth',
    async (_, spoil) => {
      const { page, lease, next, text, expectText, askToForce, confirm } = await openHeldKey(1);
      await askToForce();
      await page.route('**/v1/status?*', (route) => route.abort());
      await page.route('**/v1/force-release?*', (route) => route.fetch().then(() => spoil(route)));
      await confirm();
      const { fence } = await next;
      await expectText('#outcomes', 'not known');
      await page.unroute('**/v1/status?*');
      await expectText(
        '#outcomes',
        new RegExp(`The lease has ended\\.\\s+web-1 on .*, fence ${lease.fence}`),
      );
      await expectText('#holders', `${fence}`);
      expect(await text('#panel')).not.toMatch(new RegExp(`${lease.fence}|ended|not known`));
    },
  );

  test('a forced release that never arrived is not sent again, and is followed after the panel has closed', async () => {
    const { page, lease, urls, expectText, askToForce, confirm } = await openHeldKey();
    await page.route('**/v1/force-release?*', (route) => route.abort());
    await askToForce();
    await confirm();
    await expectText('#outcomes', 'Still held');
    await page.getByRole('button', { name: 'Close' }).click();
    expect(await lease.release()).toBe(true);
    await expectText('#outcomes', 'The lease has ended');
    expect(urls.filter((url) => url.includes('force-release'))).toHaveLength(1);
    await page.getByRole('button', { name: 'Dismiss' }).click();
    await expectText('#outcomes', /^$/);
  });

  test('a forced release that is refused says why', async () => {
    const { page, expectText, askToForce, confirm } = await openHeldKey();
    const headers = { authorization: `Bearer ${sign({ prefix: '' }, service.token)}` };
    await page.route('**/v1/force-release?*', (route) => route.continue({ headers }));
    await askToForce();
    await confirm();
    await expectText('#outcomes', 'Not released. This token may not force');
  });

  test('signing in says when the service is down, and a token that expires takes its data with it', async () => {
    const { page, signIn, expectText, enter } = await visit(service.url);
    await page.route('**/v1/token?*', (route) => route.fulfill({ status: 502, json: {} }), { times: 1 });
    await signIn(service.token);
    await expectText('#problem', 'HTTP 502');
    await signIn(service.token);
    await enter('private');
    await expectText('#key-title', 'private');
    const headers = { authorization: `Bearer ${sign({ prefix: '', exp: 1 }, service.token)}` };
    await page.route('**/v1/**', (route) => route.continue({ headers }));
    await expectText('#problem', 'has expired');
    expect(await page.locator('body').innerHTML()).not.toContain('private');
  });
});
