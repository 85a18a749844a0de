// What `once` costs on `herdlock serve`, beside a plain cycle on a new key.
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import type { Figures } from '../results.ts';
import { median } from '../statistics.ts';
import { nowMs } from './cycles.ts';
import type { Round } from './workload.ts';

export async function firstAndRepeat({ connect, endpoint, key, seconds }: Round): Promise<Figures> {
  const { once, withLock } = await connect();
  if (!once || !withLock) throw new Error('This system has no once.');
  // SQLite changes this number whenever another connection has committed, with a sync or without.
  using file = new DatabaseSync(join(endpoint.folder, 'serve', 'locks.db'), { readOnly: true });
  const version = file.prepare('PRAGMA data_version');

  const tally = () => ({ times: [] as number[], writes: 0 });
  const [plain, first, repeat] = [tally(), tally(), tally()];
  async function measure(into: typeof plain, expected: string, call: () => Promise<unknown>): Promise<void> {
    const before = version.get()?.data_version;
    const startMs = nowMs();
    const value = await call();
    into.times.push(nowMs() - startMs);
    if (version.get()?.data_version !== before) into.writes++;
    if (value !== expected) throw new Error(`A call got ${value} in place of ${expected}.`);
  }

  // The three take turns, so that a slow moment of the disk favours none.
  for (let made = 0, untilMs = nowMs() + seconds * 1000; nowMs() < untilMs; made++) {
    const name = `${key}:${made}`;
    await measure(plain, name, () => withLock(`${name}:plain`, () => name));
    await measure(first, name, () => once(name, () => name));
    await measure(repeat, name, () => once(name, () => 'a second run'));
  }
  if (first.writes < first.times.length) throw new Error('A first call was not seen to write.');
  return {
    plainMs: median(plain.times),
    firstMs: median(first.times),
    repeatMs: median(repeat.times),
    writingRepeats: repeat.writes / repeat.times.length,
  };
}
