import type { Backend } from '../backend.ts';

/** Outside Node, no URL names a database. In Node, `#database-url` is `from-url.ts`. */
export function databaseAt(_url: string, _name: string): Backend | undefined {
  return undefined;
}
