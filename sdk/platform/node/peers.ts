/** The oldest release of each optional peer that works. The package accepts any, so that it installs beside anything. */
const OLDEST: Record<string, string> = {
  pg: '8.11.0',
  mysql2: '3.9.0',
  ioredis: '5.0.0',
  redis: '5.0.0',
  memcache: '1.12.1',
  miniflare: '5.20261208.1',
  workerd: '1.20261208.1',
};

export function isInstalled(load: NodeJS.Require, name: string): boolean {
  try {
    load.resolve(name);
    return true;
  } catch {
    return false;
  }
}

/** Returns a message if the installed release of a peer is too old, and otherwise nothing. */
export function tooOld(load: NodeJS.Require, name: string): string | undefined {
  // Only a recent release can hide its manifest, since that takes an `exports` field.
  if (!isInstalled(load, `${name}/package.json`)) return undefined;
  const { version } = load(`${name}/package.json`) as { version: string };
  const oldest = OLDEST[name] as string;
  if (version.localeCompare(oldest, 'en', { numeric: true }) >= 0) return undefined;
  return `${name} ${version} is too old: Herdlock needs ${oldest} or later. Run "npm install ${name}@latest".`;
}
