import { spawnSync } from 'node:child_process';
import { onTestFinished } from 'vitest';
import { wireTo } from '../service/served.ts';
import { serve } from '../support/serve.ts';

export const hasStrace = spawnSync('strace', ['true']).status === 0;

/** A service that ends with the test, and the plain ways to call it. */
export async function served(options: Parameters<typeof serve>[0] = {}) {
  const service = await serve(options);
  onTestFinished(service.stop);
  return { ...service, ...wireTo(service) };
}

/** The variables that start a service's wall clock at this time. */
export function clockAt(atMs: number) {
  const shim = `const now=Date.now,by=${atMs}-now();Date.now=()=>now()+by`;
  return { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(shim)}` };
}

/** Runs the service with some of its system calls failing, as `strace -e inject` spells it. */
export function injecting(call: string, fault: string, ...filter: string[]) {
  return ['strace', '-o', '/dev/null', ...filter, '-e', `trace=${call}`, '-e', `inject=${call}:${fault}`];
}
