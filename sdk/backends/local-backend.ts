import type { Backend } from './backend.ts';

/** Outside Node there is no file to keep locks in. In Node, `#local-backend` is `sqlite/default-file.ts`. */
export function localBackend(): Backend | undefined {
  return undefined;
}
