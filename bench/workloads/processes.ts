import { setTimeout as sleep } from 'node:timers/promises';
import { forkScript } from '../rig/programs.ts';
import type { Order } from './contender-process.ts';
import { type Cycle, nextWindow, nowMs, summarise } from './cycles.ts';
import type { Round, Workload } from './workload.ts';

const QUEUE_MS = 200;

async function startContender({ system, endpoint }: Round, ttlMs?: number) {
  const script = forkScript<Order>(new URL('contender-process.ts', import.meta.url));
  await script.ask({ do: 'connect', system, endpoint, options: { ttlMs } });
  return script;
}

export function acrossProcesses(count: number): Workload['run'] {
  return async (round) => {
    const scripts = await Promise.all(Array.from({ length: count }, () => startContender(round)));
    try {
      const window = nextWindow(round.seconds);
      const order: Order = { do: 'cycle', key: round.key, untilMs: window.untilMs };
      return summarise(await Promise.all(scripts.map((script) => script.ask<Cycle[]>(order))), 1, window);
    } finally {
      await Promise.all(scripts.map((script) => script.stop()));
    }
  };
}

export function killedHolder(ttlMs: number): Workload['run'] {
  return async (round) => {
    const waiter = await round.connect();
    const holder = await startContender(round, ttlMs);
    try {
      await holder.ask({ do: 'hold', key: round.key });
      const [grantedMs, killedMs] = await Promise.all([
        waiter.acquire([round.key], 1).then(async (release) => {
          const atMs = nowMs();
          await release();
          return atMs;
        }),
        sleep(QUEUE_MS).then(() => {
          const atMs = nowMs();
          holder.child.kill('SIGKILL');
          return atMs;
        }),
      ]);
      if (grantedMs < killedMs) throw new Error('Exclusion broken: granted while the holder was alive.');
      return { nextGrantMs: grantedMs - killedMs };
    } finally {
      await holder.stop();
    }
  };
}
