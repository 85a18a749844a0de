import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { chromiumPath, launchChromium, NO_CHROMIUM } from './chromium.ts';

export const skipped = !chromiumPath && process.env.CI !== 'true';
if (skipped) process.stderr.write(`Skipped the tests in a browser. ${NO_CHROMIUM}\n`);

export const PHONE = { viewport: { width: 320, height: 640 }, isMobile: true, hasTouch: true };

/** Starts Chromium for the suite, and returns a function that opens a page in it for one test. */
export function useChromium() {
  let browser: Awaited<ReturnType<typeof launchChromium>>;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser?.close());

  return async function visit(url, options = {}) {
    const page = await browser.newPage(options);
    const urls = [];
    const faults = [];
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    page.on('request', (each) => urls.push(each.url()));
    page.on('pageerror', (error) => faults.push(error.message));
    page.on('dialog', (dialog) => faults.push('a script opened a dialog') && dialog.dismiss());
    page.on('console', (line) => /Content Security|Trusted/i.test(line.text()) && faults.push(line.text()));
    // This clock runs as usual until a test pauses it.
    await page.clock.install();
    await page.goto(url);

    const text = (selector) => page.locator(selector).innerText();
    return {
      page,
      urls,
      text,
      expectText: (selector, words) => expect.poll(() => text(selector)).toMatch(words),
      rows: (id) => page.locator(`#${id} tr`).allInnerTexts(),
      names: () => page.locator('#keys [data-slot=key]').allInnerTexts(),
      focused: () => page.evaluate(() => document.activeElement.textContent),
      async signIn(token) {
        await page.getByLabel('Token').fill(token);
        await page.keyboard.press('Enter');
      },
      async enter(filter) {
        await page.getByLabel('Filter by prefix').fill(filter);
        await page.keyboard.press('Enter');
      },
      askToForce: () => page.getByRole('button', { name: 'Force release' }).first().click(),
      confirm: () => page.getByRole('dialog').getByRole('button', { name: 'Force release' }).click(),
      /** Whether the middle of the element is on the screen, with nothing over it. */
      isInSight: (selector) =>
        page.locator(selector).evaluate((element) => {
          const { x, y, width, height } = element.getBoundingClientRect();
          return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }),
    };
  };
}

/** Takes the key, with `waiters` behind it. `join` adds more, and returns the first one's promise. */
export async function crowd({ url, token }, key, waiters, terms = {}) {
  const locks = createLocks({ backend: edge({ url, token, timeoutMs: 30_000 }) });
  onTestFinished(() => locks.close());
  const hold = (more) => locks.acquire(key, { owner: 'web-1', ttlMs: 600_000, ...more });
  const lease = await hold(terms);
  function join(count, more = {}) {
    const waits = Array.from({ length: count }, () => hold({ owner: 'next', waitMs: Infinity, ...more }));
    return Promise.any(waits).catch(() => {});
  }
  return { lease, hold, join, next: join(waiters) };
}

/** Stands in for the list of busy keys, where a test needs more of them than is cheap, or needs them to change on cue. */
export async function fakeList(page, keys, full = false) {
  const list = { keys, full };
  const figures = { owner: 'web-1', holding: 1, waiting: 1, heldMs: 20_000, waitedMs: 1000 };
  await page.route('**/v1/keys?*', (route) =>
    route.fulfill({
      json: { status: 'ok', full: list.full, keys: list.keys.map((each) => ({ ...figures, ...each })) },
    }),
  );
  return list;
}

export const manyKeys = (count) => Array.from({ length: count }, (_, at) => ({ key: `many:${at}` }));
