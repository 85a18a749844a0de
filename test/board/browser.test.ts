import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { inSeconds, sign } from '../access/sign.ts';
import { serve } from '../support/serve.ts';
import { crowd, fakeList, manyKeys, PHONE, skipped, useChromium } from './visit.ts';

const HOSTILE = '<img src=x onerror=alert(1)>';

describe.skipIf(skipped)('in Chromium', () => {
  const visit = useChromium();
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
    await once(site.listen(0, '127.0.0.1'), 'listening');
    listed = `http://127.0.0.1:${site.address().port}`;
    unlisted = `http://localhost:${site.address().port}`;
    service = await serve({ env: { HERDLOCK_ORIGINS: listed } });
    const input = fileURLToPath(new URL('../../dist/index.js', import.meta.url));
    sdk = (await Rolldown.build({ input, platform: 'browser', write: false })).output[0].code;
  });

  afterAll(async () => {
    site.close();
    await service?.stop();
  });

  const adminOf = (prefix) => sign({ prefix, admin: true }, service.token);

  test('someone with only a keyboard signs in, sees a queue grow and forces a release, and markup stays text', async () => {
    const { page, urls, signIn, focused, rows, expectText } = await visit(service.url);
    await signIn('wrong');
    await page.getByRole('alert').getByText('The token is wrong').waitFor();
    await signIn(service.token);
    await page.getByText('No key has waiters').waitFor();
    await expectText('#rights', 'all keys · may force releases · never expires');

    const stuck = await crowd(service, HOSTILE, 1, { owner: '<b>web-1</b>' });
    await crowd(service, 'other', 2, { owner: 'web-2' });
    await expect
      .poll(() => rows('keys'))
      .toEqual([expect.stringMatching(/^other\s+web-2\s+2\s/), expect.stringContaining(HOSTILE)]);
    for (let tabs = 0; tabs < 3; tabs++) await page.keyboard.press('Tab');
    expect(await focused()).toContain(HOSTILE);

    // The focused row moves to the top.
    stuck.join(4);
    await expect
      .poll(async () => (await rows('keys'))[0])
      .toMatch(/^<img src=x onerror=alert\(1\)>\s+<b>web-1<\/b>\s+5\s/);
    await expect.poll(() => page.getByRole('img').getAttribute('aria-label')).toContain('7 now');
    expect(await focused()).toContain(HOSTILE);
    await page.keyboard.press('Enter');
    await expect.poll(() => rows('waiters')).toHaveLength(5);

    await page.keyboard.press('Tab');
    expect(await focused()).toBe('Set cap');
    await page.keyboard.press('Tab');
    await page.keyboard.press('Enter');
    const question = await page.getByRole('dialog').innerText();
    for (const fact of [HOSTILE, '<b>web-1</b>', `${stuck.lease.fence}`]) expect(question).toContain(fact);
    expect(await focused()).toBe('Cancel');
    await page.keyboard.press('Enter');
    await stuck.lease.renew();

    for (const key of ['Enter', 'Tab', 'Enter']) await page.keyboard.press(key);
    const { fence } = await stuck.next;
    await expectText(
      '#outcomes',
      new RegExp(`Released\\.\\s+<b>web-1</b> on .*, fence ${stuck.lease.fence}`),
    );
    await expect.poll(() => rows('holders')).toEqual([expect.stringContaining(`${fence}`)]);
    await expect.poll(() => stuck.lease.signal.aborted).toBe(true);

    expect(await page.locator('img, b').count()).toBe(0);
    expect(urls.filter((url) => !url.startsWith(service.url) || url.includes(service.token))).toEqual([]);
    await page.clock.fastForward(15_000);
    await expectText('#outcomes', /^$/);
  });

  test('a release that is confirmed late spares the next holder', async () => {
    const { lease, next } = await crowd(service, 'late', 2);
    const { page, signIn, expectText, askToForce, confirm } = await visit(service.url);
    await signIn(adminOf('late'));
    await page.getByRole('button', { name: 'late' }).click();
    await askToForce();
    await lease.release();
    const successor = await next;
    await expectText('#confirm-forecast', 'This lease has ended');
    await confirm();
    await expectText('#outcomes', 'had ended already');
    await successor.renew();
  });

  test('weights and limits are shown, and the dialog says who would fit as that changes', async () => {
    const { hold, join } = await crowd(service, 'pool', 0, { limit: 4 });
    const heavy = await hold({ owner: '', limit: 4, weight: 2 });
    const { signIn, enter, rows, expectText, askToForce } = await visit(service.url);
    await signIn(adminOf('pool'));
    await enter('pool');
    await askToForce();
    await expectText('#confirm-forecast', 'Nobody is waiting');

    join(1, { owner: 'big', limit: 3, weight: 2 });
    await expectText(
      '#confirm-forecast',
      'big, would still not fit. It needs weight 2, the other holders keep 2, and the limit is 3.',
    );
    join(1, { shared: true });
    await expectText('#key-note', '2 holding · weight 3 of limit 4 · 2 waiting');
    expect([...(await rows('holders')), ...(await rows('waiters'))]).toEqual(
      [
        /web-1\s+weight 1, limit 4/,
        /\(empty owner\)\s+weight 2, limit 4/,
        /big\s+weight 2, limit 3/,
        /shared/,
      ].map((row) => expect.stringMatching(row)),
    );
    await heavy.release();
    await expectText('#confirm-forecast', 'next would get the key at once');
  });

  test('the filter says what is so of a prefix, of a name with escapes, and of keys that the token cannot see', async () => {
    const spelled = {
      'f:pad': 'f:pad',
      'f:pad ': 'f:pad\\u0020',
      'f:pad\u200b': 'f:pad\\u200b',
      'f:café': 'f:café',
      'f:cafe\u0301': 'f:cafe\\u0301',
    };
    for (const key of Object.keys(spelled)) await crowd(service, key, 1, { owner: key });
    const { page, signIn, enter, names, text, expectText, isInSight } = await visit(service.url);
    await signIn(adminOf('f:'));
    await expect.poll(async () => (await names()).sort()).toEqual(Object.values(spelled).sort());

    await enter('f:pa');
    await expectText('#keys-note', '3 of 5 busy keys start with f:pa, but none has just that name.');
    expect(await text('#key-title')).toBe('Choose a key');
    await page.getByRole('button', { name: 'Open' }).click();
    await expectText('#key-note', 'Nobody holds or waits for a key with exactly this name.');

    for (const name of Object.values(spelled)) {
      await enter(name);
      await expectText('#holders [data-slot=owner]', name);
      expect(await text('#key-title')).toBe(name);
    }

    for (const [filter, words] of [
      ['f:x', 'No busy key starts with f:x. The filter hides 5 keys.'],
      ['g:', 'This token sees only keys that start with f:.'],
    ]) {
      await page.getByLabel('Filter by prefix').fill(filter);
      await expectText('#keys-note', words);
      expect([await names(), await isInSight('#keys-note'), await text('#total-waiting')]).toEqual([
        [],
        true,
        '5',
      ]);
    }
  });

  test.each([
    [
      'under the pointer',
      {},
      (page) => page.locator('#keys tr').nth(1).hover(),
      (page) => page.mouse.move(0, 0),
    ],
    ['on a touch screen', PHONE, () => {}, (page) => page.getByRole('button', { name: 'Sort' }).tap()],
  ])('%s, rows keep their places as keys come, go and overtake', async (_, options, aim, leave) => {
    const { page, signIn, names, rows } = await visit(service.url, options);
    const list = await fakeList(page, [{ key: 'a' }, { key: 'b' }, { key: 'c' }]);
    await signIn(service.token);
    await expect.poll(names).toEqual(['a', 'b', 'c']);
    await aim(page);
    const place = () => page.locator('#keys button').nth(2).boundingBox();
    const before = await place();

    list.keys = [
      { key: 'd', waiting: 9999 },
      { key: 'c', waiting: 5 },
      { key: 'b', owner: 'long '.repeat(25) },
    ];
    await expect.poll(names).toEqual(['a', 'b', 'c', 'd']);
    expect((await rows('keys')).slice(0, 3)).toEqual(
      [/No longer listed/, /long/, /\s5\s/].map((row) => expect.stringMatching(row)),
    );
    expect(await place()).toEqual(before);
    await leave(page);
    await expect.poll(names).toEqual(['d', 'c', 'b']);
  });

  test('on a phone, the chosen key takes the place of the list, Back returns to it, and targets fit a finger', async () => {
    await crowd(service, 'many:60', 1);
    const { page, signIn, isInSight, expectText, askToForce } = await visit(service.url, PHONE);
    const list = await fakeList(page, manyKeys(80));
    const smallTargets = () =>
      page
        .locator('button:visible, input:visible, select:visible, summary:visible')
        .evaluateAll((all) =>
          all
            .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44)
            .map((each) => each.outerHTML),
        );
    expect(await smallTargets()).toEqual([]);
    await signIn(service.token);
    const row = page.getByRole('button', { name: 'many:60' });
    await row.scrollIntoViewIfNeeded();
    expect(await smallTargets()).toEqual([]);
    const rowPlace = await row.boundingBox();

    await row.tap();
    await expectText('#key-note', '1 holding · 1 waiting');
    expect([await isInSight('#key-title'), await isInSight('#holders button')]).toEqual([true, true]);
    const panelPlace = await page.locator('#holders button').boundingBox();
    list.keys = manyKeys(90);
    await expect.poll(() => page.locator('#keys tr').count()).toBe(90);
    expect(await page.locator('#holders button').boundingBox()).toEqual(panelPlace);
    await askToForce();
    expect(await smallTargets()).toEqual([]);
    await page.getByRole('button', { name: 'Cancel' }).tap();

    for (const back of [() => page.getByRole('button', { name: 'Back' }).tap(), () => page.goBack()]) {
      await page.locator('#panel').waitFor();
      await back();
      await expect.poll(() => row.boundingBox()).toEqual(rowPlace);
      await row.tap();
    }
  });

  test('under a path and on a phone, a scoped token sees its own keys and its limits, and is not offered force', async () => {
    await crowd(service, `team:${'long'.repeat(60)}`, 1, { owner: 'h'.repeat(128) });
    await crowd(service, 'elsewhere', 1);
    const { page, signIn, rows, expectText } = await visit(`${listed}/ops/locks`, PHONE);
    const width = () => page.evaluate(() => document.documentElement.scrollWidth);
    await signIn(sign({ prefix: 'team:', exp: inSeconds(3000) }, service.token));
    await expectText('#rights', /keys that start with team: · may not force releases · expires in 4\dm/);
    await expect.poll(() => rows('keys')).toHaveLength(1);
    expect(await width()).toBe(320);
    await page.getByRole('button', { name: 'team:' }).tap();
    await page.getByText('To force a release, sign in with').waitFor();
    expect(await page.getByRole('button', { name: 'Force release' }).count()).toBe(0);
    expect(await width()).toBe(320);

    const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    const light = await background();
    await page.emulateMedia({ colorScheme: 'dark' });
    expect(await background()).not.toBe(light);

    await page.getByRole('button', { name: 'Sign out' }).tap();
    expect(await page.content()).not.toMatch(/team:|hhhh/);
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
      async ({ url, token, key, timeoutMs }) => {
        const outcomes = [];
        for (const transport of ['auto', 'websocket', 'http']) {
          const locks = herdlock.createLocks({
            backend: herdlock.edge({ url, token, transport, timeoutMs }),
          });
          const work = async (lease) =>
            `${lease.scope}, ${(await locks.inspect(key)).holders.length} holding`;
          outcomes.push(await locks.withLock(key, work).catch((error) => error.code));
          await locks.close();
        }
        return outcomes;
      },
      { url: service.url, token, key, timeoutMs: 30_000 },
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
    ['an unlisted origin is refused', () => unlisted, {}, 'forbidden'],
  ])('the SDK in a page of %s', async (_, origin, claims, outcome) => {
    const token = sign({ prefix: 'page:', ...claims }, service.token);
    expect(await lockFrom(origin(), token, 'page:1')).toEqual([outcome, outcome, outcome]);
  });
});
