import type { DatabaseSync } from 'node:sqlite';

/** Returns nothing before Node 22.13, and in runtimes that lack the module. */
export function nodeDriver(): typeof DatabaseSync | undefined {
  return process.getBuiltinModule?.('node:sqlite')?.DatabaseSync;
}
