import { isGate } from '../../../src/leasing/several/gates.ts';
import type { KeyShare } from '../../../src/protocol/key-list.ts';
import { TOKEN } from '../world/service.ts';
import type { World } from '../world/world.ts';

const LOAD_MS = 45_000;
/** Far above any wait in a fair queue of this size, and far below the time for which the load lasts. */
const LONGEST_WAIT_MS = 30_000;
const LONGEST_HEAD_START_MS = 1000;
const LONGEST_HOLD_MS = 300;

/**
 * Callers keep three semaphores full, with no faults and no deadlines. Some take one key, and some take several: with
 * the SDK, through the router, or one by one in name order, as a release that knows no gates does. A call that
 * waits for too long has been starved, or is in a deadlock.
 */
export async function crowd(world: World): Promise<void> {
  const { chance, timeline } = world;
  timeline.count('layout: crowd');
  const service = world.addService();
  const limits = [1, 2, 4];
  const keys = ['a', 'b', 'c'].map((key) => ({
    key,
    limit: limits.splice(chance.whole(0, limits.length - 1), 1)[0] as number,
  }));
  const shareOf = ({ key, limit }: (typeof keys)[0]) => ({
    key,
    limit,
    weight: chance.hits(0.7) ? 1 : limit,
  });

  async function keepCalling(kind: string, choose: () => KeyShare[]): Promise<void> {
    const machine = world.addMachine();
    const transport = chance.pick(['auto', 'websocket', 'http'] as const);
    const locks = world.client(machine, { backend: world.edge(service, { transport }) });
    const { fetch } = world.platform(machine, false);
    const headStartMs = chance.maybe(0.4, chance.span(50, LONGEST_HEAD_START_MS));
    const options = { waitMs: Infinity, headStartMs };

    async function post(route: string, body: object): Promise<object> {
      const init = {
        method: 'POST',
        headers: { authorization: `Bearer ${TOKEN}` },
        body: JSON.stringify(body),
      };
      const response = await fetch(`${service.url}/v1/${route}`, init);
      const text = await response.text();
      if (response.status !== 200) timeline.violate('no crash', `${route} gave ${text}`);
      return JSON.parse(text);
    }

    /** Returns how to release them. */
    async function take(shares: KeyShare[]): Promise<() => Promise<unknown>> {
      if (kind === 'through the router') {
        const held = await post('acquire-all', { keys: shares, waitMs: 120_000, headStartMs });
        return () => post('release', held);
      }
      if (kind === 'together') return (await locks.acquireAll(shares, options)).release;
      const releases: (() => Promise<boolean>)[] = [];
      for (const { key, ...share } of shares) {
        const own = kind === 'alone' ? options : { waitMs: Infinity };
        releases.push((await locks.acquire(key, { ...own, ...share })).release);
      }
      return () => Promise.all(releases.map((release) => release()));
    }

    while (timeline.nowMs < LOAD_MS) {
      const shares = choose();
      const what = `${machine.name} takes ${shares.map(({ key }) => key)} ${kind}`;
      timeline.count(`crowd: ${kind}`);
      timeline.note?.(machine.name, what);
      const cancel = timeline.after(LONGEST_WAIT_MS, () => {
        const isStill = timeline.nowMs - servedAtMs > LONGEST_WAIT_MS / 3;
        timeline.violate(isStill ? 'no deadlock' : 'no starvation', `${what}, and still waits`);
      });
      const release = await take(shares);
      cancel();
      if (shares.length > 1) servedAtMs = timeline.nowMs;
      await machine.sleep(chance.span(50, LONGEST_HOLD_MS));
      await release();
    }
  }

  let servedAtMs = 0;
  const several = () => {
    const skipped = chance.whole(0, 5);
    return keys.filter((_, at) => at !== skipped).map(shareOf);
  };
  const kinds = [
    'together',
    'together',
    'together',
    'through the router',
    'in the old order',
    'in the old order',
  ];
  await timeline.finish(
    Promise.all([
      ...[...keys, ...keys].map((key) => keepCalling('alone', () => [shareOf(key)])),
      ...kinds.map((kind) => keepCalling(kind, several)),
    ]),
  );
  if ([...service.objects.keys()].some((key) => isGate(key))) timeline.count('crowd: a gate was used');
  await world.checkNothingIsLeft();
}
