import { setTimeout as sleep } from 'node:timers/promises';
import type { Herd } from '../systems/system.ts';
import { nowMs } from './cycles.ts';
import { inBatches, type Round, type Workload } from './workload.ts';

const POLL_MS = 20;
const SETTLE_MS = 300;
const PATIENCE_MS = 30_000;

async function member(round: Round): Promise<Herd> {
  const { herd } = await round.connect({ ttlMs: 120_000 });
  if (!herd) throw new Error(`${round.system} cannot share a computation.`);
  return herd;
}

/** A herd on one key, whose computation goes on until `finish`. */
export async function startHerd(round: Round) {
  const first = await member(round);
  const answers: Promise<void>[] = [];
  let computations = 0;
  let letGo = () => {};
  const finished = new Promise<void>((resolve) => {
    letGo = resolve;
  });
  const failure = new AbortController();

  function join(herd: Herd): void {
    const answer = herd.share(round.key, () => {
      computations++;
      return finished;
    });
    answer.catch((error) => failure.abort(error));
    answers.push(answer);
  }

  async function until(reached: () => Promise<boolean>): Promise<void> {
    const deadlineMs = nowMs() + PATIENCE_MS;
    while (!(await reached())) {
      failure.signal.throwIfAborted();
      if (computations > 1) throw new Error(`Exclusion broken: ${computations} computed at once.`);
      if (nowMs() > deadlineMs) throw new Error('The herd did not gather in time.');
      await sleep(POLL_MS);
    }
  }

  const waiting = () => first.waiting(round.key);
  join(first);
  await until(async () => computations > 0);

  return {
    waiting,
    async addWaiters(count: number): Promise<void> {
      let counting: Promise<void> | undefined;
      await inBatches(count, async () => {
        join(await member(round));
        // One caller polls for the whole batch.
        counting ??= until(async () => (await waiting()) >= answers.length - 1).finally(() => {
          counting = undefined;
        });
        await counting;
      });
      await sleep(SETTLE_MS);
    },
    async finish() {
      const finishedMs = nowMs();
      letGo();
      await Promise.all(answers);
      return { allAnsweredMs: nowMs() - finishedMs, computations };
    },
  };
}

export function herd(size: number): Workload['run'] {
  return async (round) => {
    const gathered = await startHerd(round);
    await gathered.addWaiters(size - 1);
    return gathered.finish();
  };
}
