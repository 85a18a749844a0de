/** What a new project depends on: the Herdlock that is running, and the wrangler that it was tested with. */
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join, resolve, sep } from 'node:path';
import { builtFile } from '../../sdk/extras/testing/installation.ts';

interface PackageJson {
  version?: string;
  dependencies?: Record<string, string>;
  devDependencies?: Record<string, string>;
}

function packageIn(folder: string): PackageJson {
  const file = join(folder, 'package.json');
  // TextDecoder drops a byte order mark, which npm allows.
  return existsSync(file) ? JSON.parse(new TextDecoder().decode(readFileSync(file))) : {};
}

/** Returns the spec by which the project in this folder depends on Herdlock, with any path in it made absolute. */
function specIn(folder: string): string | undefined {
  const { dependencies, devDependencies } = packageIn(folder);
  const spec = dependencies?.herdlock ?? devDependencies?.herdlock;
  // Yarn and Bun write a path as it was typed, and npm knows neither link: nor portal:.
  const path = spec?.match(/^(?:file:|link:|portal:|(?=\.\.?\/))(.+)/)?.[1];
  return path ? `file:${resolve(folder, path)}` : spec;
}

/**
 * A copy that came from a git URL or a tarball may not be in the registry, so the new project takes it from the same
 * place. The project that installed it says where that is, and so does the one that npx makes.
 */
function sourceOf(root: string): string | undefined {
  const at = root.indexOf(`${sep}node_modules${sep}`);
  if (at < 0) return `file:${root}`;
  const installer = root.slice(0, at + 1);
  let spec: string | undefined;
  // Workspaces share the node_modules at their root, but each has a package.json of its own.
  for (
    let folder = process.cwd();
    !spec && folder.startsWith(installer) && folder !== installer;
    folder = dirname(folder)
  )
    spec = specIn(folder);
  spec ??= specIn(installer);
  return spec?.includes('/') || spec?.startsWith('file:') ? spec : undefined;
}

export function dependencies(): { herdlock: string; wrangler: string } {
  const root = dirname(dirname(builtFile('cli.js')));
  const { version, devDependencies } = packageIn(root);
  return { herdlock: sourceOf(root) ?? `^${version}`, wrangler: `^${devDependencies?.wrangler}` };
}
