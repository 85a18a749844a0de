import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test as base, vi } from 'vitest';
import { createLocks, type Locks, type LocksOptions } from '../../sdk/index.ts';
import { clientProcess } from './client-process.ts';

// These tests mostly wait, each on keys of its own. One that starts must not clear the mocks of those under way.
vi.setConfig({ maxConcurrency: 24, clearMocks: false });

/** A `timeoutMs` for tests that are not about outages, so that a loaded machine is not taken for one. */
export const PATIENT_MS = 30_000;

/** A test with a `key` and a `folder` of its own, whose clients (`connect`) and processes (`launch`) end with it. */
export const test = base.extend<{
  key: string;
  folder: string;
  connect(options: LocksOptions): Locks;
  launch: typeof clientProcess;
}>({
  key: async ({ task: _ }, use) => use(randomUUID()),

  folder: async ({ task: _ }, use) => {
    const folder = mkdtempSync(join(tmpdir(), 'herdlock-test-'));
    await use(folder);
    rmSync(folder, { recursive: true, force: true });
  },

  connect: async ({ task }, use) => {
    const clients: Locks[] = [];
    await use((options) => {
      clients.push(createLocks(options));
      return clients.at(-1) as Locks;
    });
    const closed = Promise.all(clients.map((client) => client.close()));
    // A failed test may have left work running, which a close would wait for.
    if (task.result?.state !== 'fail') await closed;
  },

  launch: async ({ task: _ }, use) => {
    const children: ReturnType<typeof clientProcess>[] = [];
    await use((...given) => {
      const child = clientProcess(...given);
      children.push(child);
      return child;
    });
    await Promise.all(children.map((child) => child.kill()));
  },
});
