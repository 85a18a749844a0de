import { expect, vi } from 'vitest';
import { fakeMachine, pass } from './fake-machine.ts';
import { rowsIn, test } from './file-test.ts';

test('100,000 cycles over 10,000 keys leave no row, watcher or timer after ten idle minutes', async ({
  path,
}) => {
  const machine = fakeMachine(path);
  const processes = [machine.start(), machine.start()];
  for (let first = 0; first < 10_000; first += 50) {
    const cycles = Array.from({ length: 500 }, (_, at) =>
      processes[Math.floor(at / 250)].locks.withLock(`key ${first + (at % 50)}`, () => {}),
    );
    await Promise.all(cycles);
  }
  const crashed = machine.start();
  await crashed.locks.acquire('abandoned');
  crashed.kill();
  await processes[0].locks.inspect('abandoned');
  expect(rowsIn(path, 'keys')).toBe(10_001);

  await pass(600_000);
  expect(['keys', 'claims', 'mail'].map((table) => rowsIn(path, table))).toEqual([0, 0, 0]);
  expect([machine.watches.size, vi.getTimerCount()]).toEqual([0, 0]);
  await Promise.all(processes.map(({ locks }) => locks.close()));
  expect(rowsIn(path, 'sessions')).toBe(0);
}, 180_000);
