/** What `serve` looks at before it starts, and says if it is amiss. */

import { HOW_TO_RAISE, mostKeys } from '../../src/hosts/cloudflare/local/file-budget.ts';
import { CommandError, EXIT } from '../exit.ts';
import { say } from '../terminal.ts';

/** The storage that `serve` uses is experimental in workerd, and may change in any version. */
export const TESTED_WORKERD = ['1.20261208.1', '1.20261211.1'];
export const INSTALL_TESTED_WORKERD = `--save-exact workerd@${TESTED_WORKERD[0]}`;
const FEW_KEYS = 2000;

export function checkWorkerdVersion(version: string): void {
  if (TESTED_WORKERD.includes(version)) return;
  say(
    `workerd ${version} is untested, and its storage on disk is experimental: it may not keep leases as expected. ` +
      `For a tested one: npm install ${INSTALL_TESTED_WORKERD}`,
  );
}

/** Returns the limit that workerd will inherit. Node has already raised it as far as it may. */
export function checkOpenFileLimit(): number {
  const report = process.report.getReport() as {
    userLimits?: { open_files: { soft: number | 'unlimited' } };
  };
  const limit = Number(report.userLimits?.open_files.soft) || Infinity;
  const keys = mostKeys(limit);
  if (keys === 0) {
    throw new CommandError(
      `The limit of ${limit} open files is too low to serve. ${HOW_TO_RAISE}`,
      EXIT.unavailable,
    );
  }
  if (keys < FEW_KEYS)
    say(`The limit of ${limit} open files allows ${keys} keys in use at a time. ${HOW_TO_RAISE}`);
  return limit;
}
