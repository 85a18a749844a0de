// Makes docs/board.png from two minutes of made-up load: npm run build && node test/board/screenshot.ts
// Given a folder, it also saves the page in dark and at a phone's width there.
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, edge } from '../../sdk/index.ts';
import { serve } from '../support/serve.ts';
import { launchChromium } from './chromium.ts';

const STUCK = 'invoice:2041';
const service = await serve();
const browser = await launchChromium();
const locks = createLocks({
  backend: edge({ url: service.url, token: service.token }),
  defaults: { waitMs: Infinity },
});

/** Callers arrive after each of `gapsS`, and each holds the key for `holdS`. */
async function load(key, host, gapsS, holdS, options = {}) {
  for (const [index, gapS] of gapsS.entries()) {
    await sleep(gapS * 1000);
    const owner = `${host}-${1 + ((index * 5 + 2) % 8)}:${1200 + ((index * 2731 + key.length * 97) % 8000)}`;
    locks.withLock(key, () => sleep(holdS * 1000), { owner, ...options }).catch(() => {});
  }
}

const every = (gapS, count) => Array(count).fill(gapS);
load(STUCK, 'billing', [32, 9, 14, 11, 17, 13, 12, 9], 600);
load(
  'thumbnails',
  'media',
  [...every(0.7, 30), ...every(0.25, 50), ...every(1.6, 36), ...every(0.5, 18), ...every(1, 30)],
  3.6,
  { limit: 4 },
);
load('page:/pricing', 'web', [76, ...every(0.5, 12), 38, 1, 1], 1.5);
load('search:reindex', 'worker', [0, 100], 600);
load('cron:nightly-backup', 'ops', [4], 600);
await locks.setLimit('model:calls', 2, { forMs: 1_800_000, reason: 'upstream incident' });
load('model:calls', 'gateway', [90, ...every(2, 16)], 8, { limit: 20 });

const page = await browser.newPage({ viewport: { width: 1120, height: 860 }, deviceScaleFactor: 1.5 });
await page.goto(service.url);
await page.getByLabel('Token').fill(service.token);
await page.keyboard.press('Enter');
await sleep(120_000);
await page.getByRole('button', { name: STUCK }).click();
await sleep(1500);
await page.mouse.move(0, 0);
await sleep(1000);
await page.screenshot({ path: 'docs/board.png', fullPage: true });

const [folder] = process.argv.slice(2);
if (folder) {
  await page.emulateMedia({ colorScheme: 'dark' });
  await page.getByRole('button', { name: 'Force release' }).click();
  await page.screenshot({ path: `${folder}/dark.png` });
  await page.keyboard.press('Escape');
  await page.setViewportSize({ width: 375, height: 700 });
  await page.screenshot({ path: `${folder}/phone.png`, fullPage: true });
}
await browser.close();
await service.stop();
process.exit();
