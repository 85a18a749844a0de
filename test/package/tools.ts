// `npm run test:package` installs these from the lockfile in ./tools, which keeps them out of `npm ci`.
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const TOOLS = join(ROOT, 'test/package/tools');

export const tool = (path: string) => join(TOOLS, 'node_modules', path);
export const bin = (name: string) => tool(`.bin/${name}`);
export const node = (major: number) => (major === 24 ? process.execPath : tool(`node${major}/bin/node`));
export const DENO = tool('deno/deno');

/** Turns off telemetry, crash reports and checks for updates. */
export const OFFLINE = {
  DO_NOT_TRACK: '1',
  DENO_NO_UPDATE_CHECK: '1',
  NEXT_TELEMETRY_DISABLED: '1',
  npm_config_update_notifier: 'false',
};
