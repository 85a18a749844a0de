import { expect, test } from 'vitest';
import { Liveness } from '../../src/leasing/liveness.ts';

test('a late tick does not make a backend that has refused for timeoutMs count as answering', () => {
  let nowMs = 0;
  let tick: () => void;
  const after = (_, run) => {
    tick = run;
    return () => {};
  };
  const liveness = new Liveness({ nowMs: () => nowMs, after }, 2000, 'The service', async () => undefined);
  liveness.expect({ check: () => true });
  liveness.answered();
  for (; nowMs < 2000; nowMs += 250) {
    liveness.failed(nowMs);
    tick();
  }
  liveness.failed(nowMs);
  expect(liveness.isRefusing(0, 2000)).toBe(true);
  nowMs += 100;
  tick();
  expect(liveness.hasAnsweredWithin(2000)).toBe(false);
});
