import { execFile } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { convertV4MiniflareOptions, Miniflare } from 'miniflare';
import { manifest } from '../../sdk/extras/testing/manifest.ts';

const fromRoot = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** The script that `wrangler deploy` would upload for this entry file or wrangler.toml, given from the root. */
export async function bundleWorker(path: string, ...flags: string[]) {
  const out = mkdtempSync(join(tmpdir(), 'herdlock-bundle-'));
  // A config of its own keeps wrangler from finding the repository's.
  const own = { name: 'test', main: fromRoot(path), compatibility_date: manifest.compatibilityDate };
  writeFileSync(join(out, 'wrangler.json'), JSON.stringify(own));
  const input = ['--config', path.endsWith('.toml') ? fromRoot(path) : join(out, 'wrangler.json')];
  try {
    const args = [fromRoot('node_modules/wrangler/bin/wrangler.js'), 'deploy', '--dry-run', '--outdir', out];
    const env = { ...process.env, WRANGLER_SEND_METRICS: 'false', CLOUDFLARE_CF_FETCH_ENABLED: 'false' };
    await promisify(execFile)(process.execPath, [...args, ...input, ...flags], { cwd: out, env });
    return readFileSync(join(out, readdirSync(out).find((name) => name.endsWith('.js')) as string), 'utf8');
  } finally {
    rmSync(out, { recursive: true, force: true });
  }
}

/** The options that make a Worker the service, or a host for it. */
export const serviceBindings = (token: string) => ({
  bindings: { HERDLOCK_TOKEN: token },
  durableObjects: Object.fromEntries(
    manifest.objects.map(({ binding, className }) => [binding, { className, useSQLite: true }]),
  ),
});

/** Runs `worker` under miniflare, with the built service beside it under the name `herdlock`. */
export async function runBesideService(worker: object, token: string) {
  const common = { modules: true, compatibilityDate: manifest.compatibilityDate };
  const service = {
    name: 'herdlock',
    script: readFileSync(fromRoot('dist/worker.js'), 'utf8'),
    ...serviceBindings(token),
  };
  const logs: string[] = [];
  const miniflare = new Miniflare(
    convertV4MiniflareOptions({
      host: '127.0.0.1',
      cf: false,
      handleStructuredLogs: ({ message }) => void logs.push(message),
      workers: [
        { ...common, name: 'app', ...worker },
        { ...common, ...service },
      ],
    }),
  );
  return { miniflare, url: (await miniflare.ready).origin, logs };
}
