// One process of the demo. It plays the part that its first argument names, and reports to its parent.
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { readFile, rename, writeFile } from 'node:fs/promises';
import { createLocks } from 'herdlock';

const [part, file = '', times = '0'] = process.argv.slice(2);
const locks = createLocks();
const report = (news: unknown) => process.send?.(news);
const cue = () => once(process, 'message');

async function addOne(): Promise<void> {
  const count = Number(await readFile(file, 'utf8'));
  // Renamed into place, so that a lost update is the only thing that can go wrong.
  await writeFile(`${file}.${process.pid}`, String(count + 1));
  await rename(`${file}.${process.pid}`, file);
}

async function count(add: () => Promise<void>): Promise<string> {
  report('ready');
  await cue();
  for (let done = 0; done < Number(times); done++) await add();
  return 'counted';
}

async function joinHerd(): Promise<unknown> {
  const outcome = await locks.acquireForAny('report', { waitMs: 60_000 });
  if (outcome.status === 'done') return outcome.value;
  appendFileSync(file, 'computed\n');
  report('computing');
  await cue();
  const value = `the report of process ${process.pid}`;
  await outcome.lease.complete(value);
  return value;
}

async function hold(): Promise<string> {
  const lease = await locks.acquire('job', { graceMs: 0, ttlMs: 60_000 });
  report(lease.fence);
  await cue();
  return 'held';
}

const parts: Record<string, () => Promise<unknown>> = {
  'count-unlocked': () => count(addOne),
  'count-locked': () => count(() => locks.withLock('counter', addOne)),
  herd: () => Promise.all(Array.from({ length: Number(times) }, joinHerd)),
  hold,
};

const result = await parts[part as string]?.();
await locks.close();
process.send?.(result, () => process.disconnect());
