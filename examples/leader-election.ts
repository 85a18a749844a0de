// Run several. One leads and the others wait in line. On SIGTERM the leader finishes, and the next leads at once.
// Usage: node examples/leader-election.ts
import { once } from 'node:events';
import { createLocks, type Lease, LockError } from 'herdlock';

const locks = createLocks();
// Closing aborts the lease's signal, lets `lead` end, and only then releases.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void locks.close());

async function lead({ fence, signal }: Lease): Promise<void> {
  console.log(`leading in term ${fence}`);
  if (!signal.aborted) await once(signal, 'abort');
  console.log('stepping down');
}

for (;;) {
  try {
    await locks.withLock('leader', lead, {
      // Waits for ever, through outages too.
      waitMs: Infinity,
      minScope: 'global',
      onQueued: (position) => console.log(`standing by at position ${position}`),
    });
  } catch (error) {
    if (error instanceof LockError && error.code === 'closed') break;
    if (!(error instanceof LockError && error.code === 'lease_lost')) throw error;
  }
}
