import type { MultiLease } from '../../../sdk/client/lease.ts';
import { MIN_ROUTER_TTL_MS } from '../../../src/protocol/limits.ts';
import type { HeldAll } from '../../../src/server/http/several-keys.ts';
import { type Service, TOKEN } from '../world/service.ts';
import type { Stage } from './call.ts';
import type { Client } from './cast.ts';

/** A caller with no SDK takes every key through the router, and trusts `validForMs` as the docs tell it to. */
export async function acquireAllByHand(
  { world, cast }: Stage,
  { machine }: Client,
  who: string,
): Promise<void> {
  const { timeline, chance, witness } = world;
  const { url } = world.services[0] as Service;
  const { clock } = machine;

  async function post(route: string, body: object): Promise<HeldAll | undefined> {
    const init = {
      method: 'POST',
      headers: { authorization: `Bearer ${TOKEN}` },
      body: JSON.stringify(body),
    };
    const response = await world
      .platform(machine)
      .fetch(`${url}/v1/${route}`, init)
      .catch(() => undefined);
    timeline.note?.(who, `${route} gave ${response?.status}`);
    return response?.status === 200 ? JSON.parse(await response.text()) : undefined;
  }

  timeline.count('call: acquire-all by hand');
  const shares = cast.keys.map((key) => cast.share(key));
  const asking = { who, machine, shares, sinceMs: timeline.nowMs, hasGrace: false, hasFallback: false };
  const sentAtMs = clock.nowMs();
  const held = await post('acquire-all', {
    keys: shares,
    ttlMs: MIN_ROUTER_TTL_MS,
    waitMs: chance.span(1, 20_000),
  });
  if (!held) return;

  const validUntilMs = sentAtMs + 0.95 * held.validForMs - 20;
  const signal = {
    get aborted() {
      return clock.nowMs() >= validUntilMs;
    },
  };
  const fenceOf = (key: string) => held.leases.find((lease) => lease.key === key)?.fence;
  const letGo = witness.took(asking, { scope: 'global', signal, fenceOf } as MultiLease);
  await machine.sleep(chance.span(50, 8000));
  letGo();
  await post('release', held);
}
