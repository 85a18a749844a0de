// A job that cron starts on every host, and that must run on only one of them each hour.
// Usage: node examples/once-per-tick.ts [TICK]
import { createLocks } from 'herdlock';

const HOUR_MS = 3_600_000;
// Rounded, so that hosts whose clocks differ by a little agree on which tick this is.
const tick = process.argv[2] ?? String(Math.round(Date.now() / HOUR_MS));

const locks = createLocks();
// Without minHoldMs, a host that starts late would find the lock free again and run the job a second time.
const lease = await locks.tryAcquire(`hourly-report:${tick}`, { minHoldMs: HOUR_MS, minScope: 'global' });
if (lease) {
  try {
    console.log(`sending the report of tick ${tick}`);
  } finally {
    await lease.release();
  }
} else console.log(`another host has tick ${tick}`);
await locks.close();
