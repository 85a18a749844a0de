import { hasServers } from './servers.ts';

/** Vitest runs this once, before any test. Programs import servers.ts too, so that file prints nothing. */
export function setup() {
  if (!hasServers)
    console.warn('The tests on database servers are skipped. To run them: .ci/fetch-databases');
}
