import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

export const chromiumPath = (process.env.PATH ?? '')
  .split(delimiter)
  .flatMap((folder) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)))
  .find(existsSync);

export const NO_CHROMIUM = 'There is no chromium on PATH. On Debian: apt-get install chromium';

export function launchChromium() {
  if (!chromiumPath) throw new Error(NO_CHROMIUM);
  // These keep it from calling anything but the test's own servers.
  const args = [
    '--disable-gpu',
    '--disable-quic',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
    '--no-first-run',
  ];
  return chromium.launch({ executablePath: chromiumPath, args });
}
