import { dirname, join } from 'node:path';

/** The oldest release of each optional peer that works. The package accepts any, so that it installs beside anything. */
const OLDEST: Record<string, string> = {
  pg: '8.11.0',
  mysql2: '3.9.0',
  ioredis: '5.0.0',
  redis: '5.0.0',
  memcache: '1.12.1',
  miniflare: '5.20261208.1',
};

export function isInstalled(load: NodeJS.Require, name: string): boolean {
  try {
    load.resolve(name);
    return true;
  } catch {
    return false;
  }
}

/** A package's `exports` may hide its manifest, so this looks for the file above the package's entry point. */
function versionOf(load: NodeJS.Require, name: string): string | undefined {
  for (let path = load.resolve(name); path !== dirname(path); path = dirname(path)) {
    const file = join(dirname(path), 'package.json');
    const manifest = isInstalled(load, file) ? load(file) : {};
    if (manifest.name === name) return manifest.version;
  }
  return undefined;
}

/** Returns a message if the installed release of a peer is too old, and otherwise nothing. */
export function tooOld(load: NodeJS.Require, name: string): string | undefined {
  const version = versionOf(load, name);
  const oldest = OLDEST[name] as string;
  if (!version || version.localeCompare(oldest, 'en', { numeric: true }) >= 0) return undefined;
  return `${name} ${version} is too old: Herdlock needs ${oldest} or later. Run "npm install ${name}@latest".`;
}
