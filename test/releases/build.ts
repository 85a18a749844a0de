import { execFile, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { lock } from 'proper-lockfile';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const CACHE = join(ROOT, '.tools/releases');
const LONGEST_STEP_MS = 600_000;

const run = (cwd: string, program: string, ...args: string[]) =>
  promisify(execFile)(program, args, { cwd, timeout: LONGEST_STEP_MS }).catch((error) => {
    throw new Error(`Could not build a release in ${cwd}. ${error.message}${error.stdout}`);
  });

// No release needs an install script, and several would only download what these tests never use.
const INSTALL_FLAGS = ['--include=dev', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund'];

export function isInHistory(commit: string) {
  return spawnSync('git', ['cat-file', '-e', `${commit}^{tree}`], { cwd: ROOT }).status === 0;
}

/** Leaves what a user would have: the published files, the dependencies and the optional peers. */
async function keepPublished(folder: string) {
  const file = join(folder, 'package.json');
  // The tests run under this condition, which points to source files that are not published.
  const withoutSource = (name, value) => (name === 'herdlock-source' ? undefined : value);
  const manifest = JSON.parse(readFileSync(file, 'utf8'), withoutSource);
  const peers = Object.entries(manifest.devDependencies).filter(
    ([name]) => manifest.peerDependencies?.[name],
  );
  writeFileSync(file, JSON.stringify({ ...manifest, devDependencies: Object.fromEntries(peers) }, null, 2));
  await run(folder, 'npm', 'prune', ...INSTALL_FLAGS);

  const kept = ['package.json', 'node_modules', ...manifest.files.map((path) => path.split('/')[0])];
  for (const name of readdirSync(folder)) {
    if (!kept.includes(name)) rmSync(join(folder, name), { recursive: true });
  }
}

async function buildInto(folder: string, commit: string) {
  // It is renamed into place, so that an interrupted build is never taken for a whole one.
  const draft = `${folder}.draft`;
  rmSync(draft, { recursive: true, force: true });
  mkdirSync(draft);
  await run(ROOT, 'git', 'archive', '--output', join(draft, 'source.tar'), commit);
  await run(draft, 'tar', '-xf', 'source.tar');
  await run(draft, 'npm', 'ci', ...INSTALL_FLAGS);
  await run(draft, 'npm', 'run', 'build');
  await keepPublished(draft);
  renameSync(draft, folder);
}

/**
 * Returns the folder of the package as this commit built it. The build uses the commit's own lockfile and
 * configuration, so nothing that changes in the working tree can change it. Delete the folder to build again.
 */
export async function buildRelease(commit: string) {
  const folder = join(CACHE, commit);
  if (existsSync(folder)) return folder;
  mkdirSync(CACHE, { recursive: true });
  // Test files start side by side. The lock is not Herdlock's, since that is the code under test.
  const retries = { retries: LONGEST_STEP_MS / 500, minTimeout: 500, factor: 1 };
  const unlock = await lock(folder, { realpath: false, stale: 60_000, retries });
  try {
    if (!existsSync(folder)) await buildInto(folder, commit);
  } finally {
    await unlock();
  }
  return folder;
}
