import type { Figures } from '../results.ts';
import { nowMs } from './cycles.ts';
import type { Round } from './workload.ts';

const BATCH = 1000;

/** The processor time of one caller's `withLock` around no work, with the garbage collector's share. */
export async function cpuPerCycle({ connect, key, seconds }: Round): Promise<Figures> {
  const { withLock } = await connect();
  if (!withLock) throw new Error('This system has no withLock.');
  const work = async () => {};
  const runFor = async (ms: number) => {
    let cycles = 0;
    for (const untilMs = nowMs() + ms; nowMs() < untilMs; cycles += BATCH) {
      for (let left = BATCH; left > 0; left--) await withLock(key, work);
    }
    return cycles;
  };

  // The first run lets the compiler finish, since its threads count as processor time too.
  await runFor(seconds * 1000);
  const before = process.cpuUsage();
  const cycles = await runFor(seconds * 1000);
  const { user, system } = process.cpuUsage(before);
  return { cpuMicroseconds: (user + system) / cycles };
}
