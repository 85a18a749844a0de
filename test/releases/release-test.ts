import { afterAll, onTestFinished } from 'vitest';
import { PATIENT_MS } from '../support/lock-test.ts';
import type { Version } from './releases.ts';

export const TRANSPORTS = ['auto', 'websocket', 'http'] as const;

/** Long enough that no lease runs out during a test. */
export const LONG_MS = 600_000;

/** A client of this version, closed when the test ends. */
export function clientOf(version: Version, options) {
  const locks = version.sdk.createLocks({ defaults: { ttlMs: LONG_MS }, ...options });
  // A failed test may have left work running, which a close would wait for.
  onTestFinished(({ task }) => (task.result?.state === 'fail' ? undefined : locks.close()));
  return locks;
}

/** This version's backend for a service of any version. */
export function edgeOf(version: Version, { url, token }, options = {}) {
  return version.sdk.edge({ url, token, timeoutMs: PATIENT_MS, ...options });
}

/** Returns a function that finds a version's service, which starts on first use and lasts for the test file. */
export function sharedServices() {
  const started = new Map<Version, ReturnType<Version['serve']>>();
  afterAll(() => Promise.all([...started.values()].map(async (service) => (await service).stop())));
  return (version: Version) => {
    if (!started.has(version)) started.set(version, version.serve());
    return started.get(version);
  };
}
