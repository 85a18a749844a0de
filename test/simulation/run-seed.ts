import { hasCode } from '../../src/protocol/lock-error.ts';
import { burst } from './workload/burst.ts';
import { Call, type Stage } from './workload/call.ts';
import { Cast, type Client, STEADY_TTL_MS, TIMEOUTS_MS } from './workload/cast.ts';
import { crowd } from './workload/crowd.ts';
import { Flow } from './workload/flow.ts';
import { acquireAllByHand } from './workload/plain-http.ts';
import { mildStrikes, strikeMachines } from './workload/storm.ts';
import { FAULT_RATES, MILD_FAULT_RATES } from './world/faults.ts';
import type { Tally } from './world/timeline.ts';
import { World } from './world/world.ts';

export interface Run {
  seed: number;
  tally: Tally;
  trace: string[];
  failure?: Error;
}

/** These seeds are a crowd on several semaphores, in place of a storm. */
const CROWD_EVERY = 25;
const STORM_SECONDS = 12;
/** By then every late message and alarm has come, and every half-open socket has been noticed. */
const AFTERMATH_MS = 130_000;

/** Runs callers through a storm, stops the faults, and sees that everything drains. */
export async function runSeed(seed: number, traced = false): Promise<Run> {
  const world = new World(seed, traced);
  const { timeline } = world;
  const run: Run = { seed, tally: timeline.tally, trace: timeline.lines };
  const { log } = console;
  // A line's time is the real one, which would differ between two runs of a seed.
  console.log = (line) => timeline.note?.('log', line.replace(/"time":".*?",/, ''));
  process.on('unhandledRejection', timeline.crash);
  try {
    await (seed % CROWD_EVERY === 0 ? crowd(world) : play(world));
  } catch (error) {
    run.failure = error as Error;
  } finally {
    process.off('unhandledRejection', timeline.crash);
    console.log = log;
  }
  return run;
}

async function play(world: World): Promise<void> {
  const { timeline, chance, faults } = world;
  const isCalm = chance.hits(0.12);
  const isMild = !isCalm && chance.hits(0.25);
  if (isCalm || isMild) timeline.count(`layout: ${isCalm ? 'no faults' : 'no outage'}`);
  if (!isCalm) faults.startStorm(isMild ? MILD_FAULT_RATES : { ...MILD_FAULT_RATES, ...FAULT_RATES });
  if (isCalm) world.witness.ownedTtlMs = STEADY_TTL_MS;
  const timeoutMs = chance.pick(TIMEOUTS_MS);
  const cast = new Cast(world, isMild ? timeoutMs : undefined);
  const strikeMildly = mildStrikes(world, timeoutMs);
  const stage: Stage = { world, cast, isCalm, hasOutages: !isCalm && !isMild, results: new Set() };

  const busy = new Set<{ client: Client }>();
  const follow = (client: Client, calls: Promise<void>) => {
    const caller = { client };
    busy.add(caller);
    void calls.then(() => busy.delete(caller), timeline.crash);
  };
  const flow = cast.hasFlow ? new Flow(stage) : undefined;
  for (const client of cast.clients) {
    for (let count = chance.whole(1, 2); count > 0; count--) {
      follow(client, keepCalling(stage, client, `${client.name}.${count}`));
      if (flow) follow(client, flow.keepCalling(client, `${client.name}.f${count}`, STORM_SECONDS * 1000));
    }
  }
  for (let second = 0; second < STORM_SECONDS; second++) {
    timeline.at(1000 * (second + chance.fraction()), () => strikeMachines(world));
    timeline.at(1000 * (second + chance.fraction()), strikeMildly);
  }
  await timeline.pass(STORM_SECONDS * 1000);

  faults.stop();
  timeline.note?.('world', 'the faults stop');
  const stuck = () =>
    [...busy].filter(({ client }) => !client.machine.isDead).map(({ client }) => client.name);
  await timeline.pass(300_000, () => stuck().length === 0);
  if (stuck().length > 0) timeline.violate('drains', `calls of ${stuck().join(', ')} never ended`);
  await timeline.pass(AFTERMATH_MS);

  flow?.checkCharges();
  await checkKeysAreFree(stage);
  await world.checkNothingIsLeft();

  // Every key has been erased by now, and its next fence must still be higher.
  const newcomer = world.client(world.addMachine(), { backend: cast.backend({}) });
  await timeline.finish(newcomer.withLock(cast.keys, () => {}, { waitMs: 0 }));
}

async function keepCalling(stage: Stage, client: Client, who: string): Promise<void> {
  const { chance, timeline, witness } = stage.world;
  const { machine, locks } = client;
  const refused = (error: unknown) =>
    hasCode(error, 'unavailable', 'queue_full', 'closed') || timeline.crash(error);
  await machine.sleep(chance.span(1, 1000));
  while (timeline.nowMs < STORM_SECONDS * 1000 && !client.isClosed) {
    const key = chance.pick(stage.cast.keys);
    if (chance.hits(0.02)) {
      timeline.count('call: forceRelease');
      timeline.note?.(who, `forceRelease ${key}`);
      // No key's books show what it does to a fallback.
      if (client.hasFallback) witness.cutShort(key, 'force');
      await locks.forceRelease(key).catch(refused);
    } else if (chance.hits(0.025)) {
      timeline.count('call: inspect');
      await locks.inspect(key).catch(refused);
    } else if (chance.hits(0.015)) {
      timeline.count('call: close');
      timeline.note?.(who, 'close');
      client.isClosed = true;
      await locks.close();
    } else if (stage.cast.layout === 'single' && chance.hits(0.03))
      await acquireAllByHand(stage, client, who);
    else if (client.keeping && chance.hits(0.5)) await burst(stage, client, who, STORM_SECONDS * 1000);
    else await new Call(stage, client, who).run();
    await machine.sleep(chance.span(5, 2000));
  }
}

/** Each client that is left gets every key from the service itself, without waiting. */
async function checkKeysAreFree({ world, cast }: Stage): Promise<void> {
  const { timeline } = world;
  for (const { name, locks, machine, isClosed } of cast.clients) {
    if (isClosed || machine.isDead) continue;
    timeline.note?.(name, 'takes every key');
    const taking = locks.withLock(cast.keys, () => {}, { waitMs: 0, minScope: 'global' });
    await timeline.finish(taking.catch((error) => timeline.violate('drains', `${name}: ${error.message}`)));
  }
}
