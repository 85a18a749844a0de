// The board in an operator's hands: on a phone, in a hurry, and with awkward keys.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Board } from '../../src/server/board/board.ts';
import { summarizeForBoard } from '../../src/server/board/busy-key.ts';
import { sign } from '../access/sign.ts';
import { serve } from '../support/serve.ts';
import { newKey } from '../support/wire.ts';
import { crowd, manyKeys, PHONE, skipped, useChromium } from './visit.ts';

const TALL_PHONE = { ...PHONE, viewport: { width: 390, height: 720 } };

describe.skipIf(skipped)('in Chromium', () => {
  const visit = useChromium();
  let service: Awaited<ReturnType<typeof serve>>;
  beforeAll(async () => {
    service = await serve();
  });
  afterAll(() => service?.stop());

  async function openKey(holders, options = {}, key = newKey()) {
    const { hold } = await crowd(service, key, 0, { limit: holders });
    for (let count = 1; count < holders; count++) await hold({ limit: holders });
    const board = await visit(service.url, options);
    await board.signIn(service.token);
    await board.enter(key);
    await board.expectText('#key-note', `${holders} holding`);
    return { ...board, key };
  }

  const middleOf = ({ x, y, width, height }) => [x + width / 2, y + height / 2];

  test('a double tap does not answer the question that its first half opens', async () => {
    const { page, urls, askToForce, confirm, expectText } = await openKey(8, TALL_PHONE);
    await askToForce();
    const [x, y] = middleOf(await page.locator('#proceed').boundingBox());
    await page.getByRole('button', { name: 'Cancel' }).tap();
    await page.evaluate((y) => {
      const middles = [...document.querySelectorAll('#holders button')].map(
        (each) => each.getBoundingClientRect().y + each.offsetHeight / 2,
      );
      document.querySelector('main').scrollTop += middles.find((each) => each >= y) - y;
    }, y);

    // The page's clock stands still, so that the machine's load has no say in the gap between the taps.
    await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 20_000);
    for (let taps = 0; taps < 4; taps++) {
      await page.touchscreen.tap(x, y);
      await page.clock.runFor(300);
      expect(await page.getByRole('dialog').isVisible()).toBe(true);
    }
    expect(middleOf(await page.locator('#proceed').boundingBox())).toEqual([x, y]);
    expect(urls.filter((url) => url.includes('force-release'))).toEqual([]);
    await page.clock.resume();
    await confirm();
    await expectText('#key-note', '7 holding');
  });

  test('after four releases and a lost one, the warning is in sight and lies over nothing', async () => {
    const { page, askToForce, confirm, expectText, isInSight } = await openKey(8, TALL_PHONE);
    for (const left of [7, 6, 5, 4]) {
      await askToForce();
      await confirm();
      await expectText('#key-note', `${left} holding`);
    }
    await page.route('**/v1/force-release?*', (route) => route.abort());
    await askToForce();
    await confirm();
    await expectText('#outcomes > :first-child', 'Still held');
    expect(await isInSight('#outcomes [data-state=unknown] p')).toBe(true);
    const main = await page.locator('main').boundingBox();
    expect((await page.locator('#outcomes').boundingBox()).y).toBeGreaterThanOrEqual(main.y + main.height);
    for (let at = 0; at < 4; at++) {
      await page.locator('#holders button').nth(at).scrollIntoViewIfNeeded();
      expect(await isInSight(`#holders button >> nth=${at}`)).toBe(true);
    }
  });

  test('a key of 1,024 bytes is shortened, and can be seen whole', async () => {
    const key = `long:${'x'.repeat(1015)}:end`;
    await crowd(service, key, 1);
    const { page, signIn, text, askToForce, isInSight } = await visit(service.url, TALL_PHONE);
    await signIn(sign({ prefix: 'long:', admin: true }, service.token));
    expect(await text('#keys [data-slot=key]')).toMatch(/^long:x+ … x+:end$/);
    expect((await page.locator('#keys tr').boundingBox()).height).toBeLessThan(130);
    await page.locator('#keys button').tap();
    await askToForce();
    await page.locator('#confirm:not(.settling)').waitFor();
    expect([await isInSight('#confirm-title'), await isInSight('#proceed')]).toEqual([true, true]);
    await page.locator('#confirm-whole summary').tap();
    expect(await text('#confirm-whole p')).toBe(key);
    await page.getByRole('button', { name: 'Cancel' }).tap();
    await page.locator('#key-whole summary').tap();
    expect(await text('#key-whole p')).toBe(key);
    await page.getByRole('button', { name: 'Sign out' }).tap();
    expect(await page.content()).not.toContain('xxxx');
  });

  test('a doubt outlasts the token, and the next token settles it', async () => {
    const { page, key, signIn, askToForce, confirm, expectText, isInSight } = await openKey(1);
    await askToForce();
    await page.route('**/v1/status?*', (route) => route.abort());
    await page.route('**/v1/force-release?*', (route) => route.fetch().then(() => route.abort()));
    await confirm();
    await expectText('#outcomes', 'not known');
    const headers = { authorization: `Bearer ${sign({ prefix: '', exp: 1 }, service.token)}` };
    await page.route('**/v1/**', (route) => route.continue({ headers }));
    await expectText('#problem', 'has expired');
    await expectText('#outcomes', new RegExp(`not known\\. Sign in again to check\\.\\s+web-1 on ${key}`));
    expect(await isInSight('#outcomes p')).toBe(true);
    await page.unrouteAll();
    await signIn(service.token);
    await expectText('#outcomes', 'The lease has ended');
  });

  test('300 keys that were taken together keep their order, however late their answers come', async () => {
    let nowMs = 20_000;
    let answers = 0;
    const statusOf = (key) => {
      const heldMs = nowMs - ((++answers * 7919) % 211);
      const holder = { owner: 'web-1', fence: 1000 + Number(key.slice(5)), heldMs, expiresInMs: 60_000 };
      return { status: 'ok', holders: [holder], waiting: 0, waiters: [] };
    };
    const board = new Board(
      {
        clock: { wallMs: () => nowMs, after: () => () => {} },
        rows: { list: () => [], put() {} },
        setAlarm() {},
        statusOf: async (key) => statusOf(key),
      },
      null,
    );
    const keys = manyKeys(300).map(({ key }) => key);
    for (const key of keys) board.heard(key, summarizeForBoard(key, statusOf(key)));
    const { page, signIn, names, expectText } = await visit(service.url);
    await page.route('**/v1/keys?*', async (route) => route.fulfill({ json: await board.list('') }));
    await signIn(service.token);
    for (; nowMs <= 30_000; nowMs += 5000) {
      await expectText('#longest-hold', new RegExp(`^(${nowMs / 1000 - 1}|${nowMs / 1000})s`));
      expect(await names()).toEqual(keys);
    }
    expect(answers).toBe(900);
  });

  test('a first list that has to wake many keys is loading, and no alarm is raised', async () => {
    const { page, signIn, text, names, expectText } = await visit(service.url);
    const held = [];
    await page.route('**/v1/keys?*', (route) => held.push(route));
    await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 20_000);
    await signIn(service.token);
    await expect.poll(() => held.length).toBe(1);
    await page.clock.runFor(4000);
    const state = async () => [await text('#liveness'), await page.locator('#notice').isVisible()];
    expect([await text('#keys-note'), ...(await state())]).toEqual(['Loading…', 'Loading…', false]);

    const figures = { owner: 'web-1', holding: 1, waiting: 0, heldMs: 20_000, waitedMs: 0 };
    const json = { status: 'ok', full: false, keys: manyKeys(340).map((each) => ({ ...each, ...figures })) };
    await held[0].fulfill({ json });
    await expect.poll(names).toHaveLength(340);
    expect(await state()).toEqual(['Loading…', false]);
    await page.clock.runFor(10);
    await expect.poll(() => held.length).toBe(2);
    await held[1].fulfill({ json });
    await expectText('#liveness', 'Live');
  });

  test('emoji are shown as emoji, and other invisible characters as escapes', async () => {
    for (const key of ['e:❤️', 'e:🧑‍💻', 'e:a\u200db\ufe0f']) await crowd(service, key, 1);
    const { signIn, names } = await visit(service.url);
    await signIn(sign({ prefix: 'e:' }, service.token));
    await expect.poll(names).toEqual(['e:❤️', 'e:🧑‍💻', 'e:a\\u200db\\ufe0f']);
  });

  test('dismissing a message by keyboard moves the focus to the next one, and then to the key', async () => {
    const { page, key, confirm, focused } = await openKey(2);
    await page.route('**/v1/force-release?*', (route) => route.abort());
    for (const at of [0, 1]) {
      await page.locator('#holders button').nth(at).click();
      await confirm();
    }
    await page.getByRole('button', { name: 'Dismiss' }).first().focus();
    for (const nextFocus of ['Dismiss', key]) {
      await page.keyboard.press('Enter');
      expect(await focused()).toBe(nextFocus);
    }
  });

  test('a name of over 1,024 bytes is refused in words, and the page stays live', async () => {
    const { page, signIn, enter, text, expectText, urls } = await visit(service.url);
    await signIn(service.token);
    await enter('é'.repeat(513));
    await expectText('#keys-note', 'No key can have this name: it has 1026 bytes, and the most is 1024.');
    await expectText('#liveness', 'Live');
    expect([await text('#key-title'), await page.locator('#open').isVisible()]).toEqual([
      'Choose a key',
      false,
    ]);
    expect(urls.filter((url) => url.includes('/v1/status'))).toEqual([]);
  });
});
