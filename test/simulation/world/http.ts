import type { Machine } from './machine.ts';
import type { HttpReply, Service } from './service.ts';
import type { Surroundings } from './surroundings.ts';

const LATEST_MS = 8000;

/** The way between one client process and one service. */
export interface Path {
  world: Surroundings;
  machine: Machine;
  service: Service;
  /** One way, and different each time, so that messages on different connections overtake each other. */
  latencyMs(): number;
  /** When each kept-alive connection that is free was opened. A request takes one if it can. A Worker has none. */
  idleConnections: number[] | undefined;
}

export function fetchOver(path: Path, url: string, init: RequestInit): Promise<Response> {
  const { world, machine, service, latencyMs, idleConnections } = path;
  const { timeline, faults, chance } = world;
  const about = `${url.slice(service.url.length)} ${init.body ?? ''}`;
  const strikes = (kind: Parameters<typeof faults.strikes>[0]) => faults.strikes(kind, machine.name, about);
  const atServer = new AbortController();
  timeline.count('network: requests');
  const openedAtMs = idleConnections?.shift() ?? timeline.nowMs;
  const isDead = () => openedAtMs < machine.connectionsDiedAtMs;

  return new Promise((resolve, reject) => {
    function hangUp(): void {
      machine.connections.delete(hangUp);
      if (!machine.isCutOff && !isDead() && !strikes('unseen hang-up'))
        timeline.after(latencyMs(), () => atServer.abort());
    }

    function arrive(afterMs: number, settle: () => void): void {
      timeline.after(afterMs + latencyMs(), () => {
        // Like TCP, which sends again until the network is back.
        if (machine.isCutOff) return arrive(machine.silentUntilMs - timeline.nowMs, settle);
        machine.connections.delete(hangUp);
        machine.deliver(settle);
      });
    }

    const fail = (afterMs: number) => arrive(afterMs, () => reject(new TypeError('fetch failed')));
    function answer(afterMs: number, { status, text }: HttpReply): void {
      if (isDead()) lose();
      else
        arrive(afterMs, () => {
          if (!init.signal?.aborted) idleConnections?.push(openedAtMs);
          resolve({ status, text: async () => text } as Response);
        });
    }

    // A wait has no reply due, so only the connection's own end tells of a loss.
    const lose = () => fail(chance.between(10_000, 20_000));

    async function serve(): Promise<void> {
      if (service.isDown) return fail(0);
      if (timeline.nowMs < machine.refusedUntilMs) return answer(0, { status: 503, text: 'Try again' });
      if (strikes('proxy error')) return answer(0, { status: 502, text: '<h1>Bad gateway</h1>' });
      const isReset = strikes('reset connection');
      if (isReset) {
        fail(0);
        timeline.after(latencyMs(), hangUp);
      }
      const reply = await service.fetch(url, init, atServer.signal);
      if (isReset) return;
      if (strikes('lost reply')) lose();
      else answer(faults.delayMs('late reply', LATEST_MS, machine.name, about), reply);
    }

    machine.connections.add(hangUp);
    init.signal?.addEventListener('abort', () => {
      if (machine.connections.has(hangUp)) hangUp();
      reject(init.signal?.reason);
    });
    if (machine.isCutOff || isDead() || strikes('lost request')) return lose();
    timeline.after(latencyMs() + faults.delayMs('late request', LATEST_MS, machine.name, about), serve);
    const againMs = faults.delayMs('repeated request', LATEST_MS, machine.name, about);
    if (againMs > 0) {
      timeline.after(againMs, () => service.isDown || service.fetch(url, init, new AbortController().signal));
    }
  });
}
