import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { isInstalled, tooOld } from '../../platform/node/peers.ts';

// It is made on demand, because `import.meta.url` is empty in a user's CommonJS bundle.
const ownRequire = (): NodeJS.Require => createRequire(import.meta.url);

/** A file of the build. Found from the package's root, so that source and bundle agree on it. */
export function builtFile(name: string): string {
  return join(dirname(ownRequire().resolve('herdlock/package.json')), 'dist', name);
}

/** Loads an optional peer dependency, or says how to get it. `toInstall` are the arguments for npm. */
export function loadPeer<Exports>(name: string, neededBy: string, toInstall = `--save-dev ${name}`): Exports {
  const require = ownRequire();
  const problem = isInstalled(require, name)
    ? tooOld(require, name)
    : `${neededBy} needs the package ${name}. Install it: npm install ${toInstall}`;
  if (problem) throw new Error(problem);
  return require(name);
}
