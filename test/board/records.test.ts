// Caps, the successes of `once`, and the reasons for a change, on the board.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { sign } from '../access/sign.ts';
import { serve } from '../support/serve.ts';
import { newKey, routes } from '../support/wire.ts';
import { crowd, PHONE, skipped, useChromium } from './visit.ts';

describe.skipIf(skipped)('in Chromium', () => {
  const visit = useChromium();
  let service: Awaited<ReturnType<typeof serve>>;
  let api: ReturnType<typeof routes>;
  beforeAll(async () => {
    service = await serve();
    api = routes(service.url, service.token);
  });
  afterAll(() => service?.stop());

  async function open(key, admin = true, options = {}) {
    const board = await visit(service.url, options);
    await board.signIn(sign({ prefix: key, admin }, service.token));
    await board.enter(key);
    const { page } = board;
    return {
      ...board,
      press: (name) => page.locator('#panel').getByRole('button', { name }).click(),
      async answer(name, reason = '') {
        await page.getByLabel('Reason').fill(reason);
        await page.getByRole('dialog').getByRole('button', { name }).click();
      },
    };
  }

  const statusOf = (key) => api.raw(`/v1/status?key=${key}`);
  const expectLogged = (reason) => expect.poll(() => service.output()).toContain(reason);

  async function succeed(key, attempts) {
    for (let attempt = 1; attempt <= attempts; attempt++) {
      const { id } = await api.post('acquire-once', { key });
      await api.post('release', { key, id, ...(attempt === attempts && { done: true, value: 1 }) });
    }
  }

  test('a forced release takes a reason, unless that is too long', async () => {
    const key = newKey();
    const { lease } = await crowd(service, key, 0);
    const { page, askToForce, answer, expectText } = await open(key);
    await askToForce();
    await answer('Force release', 'é'.repeat(129));
    expect(await page.getByLabel('Reason').evaluate((each) => each.validationMessage)).toContain('has 258');
    await lease.renew();
    await answer('Force release', 'web-1 hangs');
    await expectText('#outcomes', 'Released.');
    await expectLogged('web-1 hangs');
  });

  test('a success shows its age and its attempts, and is forgotten only after a question', async () => {
    const key = newKey();
    await succeed(key, 2);
    const { page, press, answer, expectText } = await open(key);
    await expectText('#once', /Succeeded \d+s ago, after 2 attempts\. Remembered for 23h 59m more\./);
    await press('Forget');
    await expectText('#confirm', /Forget this success\?.*after 2 attempts.*a second time/s);
    await answer('Cancel');
    expect((await statusOf(key)).once).toMatchObject({ attempts: 2 });
    await press('Forget');
    await answer('Forget', 'refunded by hand');
    await expectText('#outcomes', 'Forgotten.');
    await expectLogged('refunded by hand');
    expect(await api.post('acquire-once', { key })).toMatchObject({ status: 'locked', attempt: 1 });
    await expectText('#once', 'No success yet, with 1 attempt begun.');
    expect(await page.locator('#forget').isVisible()).toBe(false);
  });

  test('on a phone, an idle key is paused with a reason, is listed for that, and lets its waiter in when lifted', async () => {
    const key = newKey();
    const { page, press, answer, expectText, rows } = await open(key, true, PHONE);
    await press('Set cap');
    await page.getByLabel('Limit').fill('0');
    await page.getByLabel('Lasts').selectOption('1 hour');
    await answer('Set cap', '<b>incident</b> 7');
    await expectText('#cap', /Paused for 59m \d+s more\. Reason: <b>incident<\/b> 7/);
    await expectLogged('<b>incident</b> 7');
    await press('Back');
    await expect.poll(() => rows('keys')).toEqual([expect.stringContaining('Paused · no holder')]);
    await page.locator('#keys button').tap();

    const waiter = api.post('acquire-for-me', { key, waitMs: 120_000 });
    await expectText('#key-note', '0 holding · 1 waiting');
    await press('Lift cap');
    await answer('Lift cap', 'all clear');
    expect((await waiter).status).toBe('locked');
    await expectText('#cap', 'No cap.');
    await expectLogged('all clear');
  });

  test('a cap whose request or reply is lost is in doubt until the key shows it', async () => {
    const key = newKey();
    await api.post('set-limit', { key, limit: 3, forMs: 600_000 });
    const { page, press, answer, expectText } = await open(key);
    for (const [spoil, words] of [
      [(route) => route.abort(), 'has not arrived'],
      [(route) => route.fetch().then(() => route.abort()), 'Capped at 3.'],
    ]) {
      await page.route('**/v1/set-limit?*', spoil, { times: 1 });
      await press('Set cap');
      await answer('Set cap');
      await expectText('#outcomes', words);
    }
    await expectText('#cap', 'Capped at 3 until lifted.');
  });

  test('a token without admin sees a cap and a success, and is offered no change', async () => {
    const key = newKey();
    await succeed(key, 1);
    await api.post('set-limit', { key, limit: 2 });
    const { page, expectText } = await open(key, false);
    await expectText('#detail', /Capped at 2 until lifted\..*after 1 attempt\./s);
    expect(await page.locator('#detail button:visible').count()).toBe(0);
  });
});
