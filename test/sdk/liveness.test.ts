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

test.for([
  { replyMs: 0, downAfterMs: 2000 },
  { replyMs: 400, downAfterMs: 2400 },
  { replyMs: 1500, downAfterMs: 2500 },
])(
  'a backend that answered in $replyMs ms is silent $downAfterMs ms after the first probe',
  ({ replyMs, downAfterMs }) => {
    let nowMs = replyMs;
    const clock = { nowMs: () => nowMs, after: () => () => {} };
    const probedAtMs = [];
    const liveness = new Liveness(
      clock,
      2000,
      'The service',
      () => new Promise(() => probedAtMs.push(nowMs)),
    );
    liveness.answered(0);
    const dueSinceMs = nowMs;
    liveness.expect = () => {};
    while (!liveness.isSilent(dueSinceMs)) {
      nowMs += 50;
      liveness.isLost(dueSinceMs);
    }
    expect(nowMs - probedAtMs[0]).toBe(downAfterMs);
  },
);
