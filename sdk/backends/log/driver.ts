import { join } from 'node:path';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { isInstalled, tooOld } from '../../platform/node/peers.ts';

/**
 * Loads the first of these packages that is installed and new enough, next to Herdlock or in the working folder. The names are
 * variables so that no bundler looks for them. `instead` is the option that needs no such search.
 */
export function loadDriver<T>(
  names: string[],
  product: string,
  instead: string,
): { name: string; driver: T } {
  // Webpack warns of a `createRequire` that it can see but not follow.
  const { createRequire } = process.getBuiltinModule('node:module');
  let refusal: string | undefined;
  // A CommonJS bundle has no URL of its own.
  for (const from of [import.meta.url, join(process.cwd(), 'package.json')].filter(Boolean)) {
    const load = createRequire(from);
    for (const name of names) {
      if (!isInstalled(load, name)) continue;
      const problem = tooOld(load, name);
      if (!problem) return { name, driver: load(name) };
      refusal ??= problem;
    }
  }
  throw new LockError(
    'invalid',
    refusal ??
      `A ${product} URL needs its driver: run "npm install ${names[0]}". In a bundle, pass your own ${instead} instead.`,
  );
}

export function ignore(): void {}

/** Returns what tells one of a driver's errors from another. */
export function codeOf(error: unknown): string {
  return String((error as { code?: unknown } | undefined)?.code);
}

/** Returns a function that starts `task`, or joins the run of it that is under way. */
export function oneAtATime<T>(task: () => Promise<T>): () => Promise<T> {
  let running: Promise<T> | undefined;
  return () =>
    (running ??= task().finally(() => {
      running = undefined;
    }));
}
