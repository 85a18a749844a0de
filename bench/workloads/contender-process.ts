// One client in a process of its own, which does as the benchmark tells it.
import { answerParent } from '../rig/programs.ts';
import { systemNamed } from '../systems/index.ts';
import type { Client, ClientOptions, Endpoint } from '../systems/system.ts';
import { type Lane, runCycle, runLane } from './cycles.ts';

export type Order =
  | { do: 'connect'; system: string; endpoint: Endpoint; options: ClientOptions }
  | { do: 'hold'; key: string }
  | { do: 'cycle'; key: string; untilMs: number };

const WARM_UP_CYCLES = 20;

let client: Client;

const laneOn = (key: string): Lane => ({ client, nextKeys: () => [key], limit: 1, hold: '1 ms' });

answerParent(async (order: Order) => {
  if (order.do === 'cycle') return runLane(laneOn(order.key), order.untilMs);
  if (order.do === 'hold') return void (await client.acquire([order.key], 1));
  client = await systemNamed(order.system).connect(order.endpoint, order.options);
  for (let cycle = 0; cycle < WARM_UP_CYCLES; cycle++) await runCycle(laneOn(`warm-up-${process.pid}`));
});
