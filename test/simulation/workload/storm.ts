import type { World } from '../world/world.ts';

/** Forward, it stays within the 20 ms that the client's margin sets aside. Back, it may go further. */
const MOST_FORWARD_MS = 10;

/** Gives the faults that strike whole machines one opportunity. */
export function strikeMachines({ chance, faults, timeline, machines, services }: World): void {
  const machine = chance.pick(machines);
  const service = chance.pick(services);
  const server = service.machine;
  if (machine.isRunning && faults.strikes('paused client', machine.name))
    machine.pause(chance.span(50, 45_000));
  if (faults.strikes('silent network', machine.name)) {
    machine.silentUntilMs = Math.max(machine.silentUntilMs, timeline.nowMs + chance.span(200, 15_000));
  }
  if (!machine.isDead && faults.strikes('killed client', machine.name)) {
    // Either the process dies and its sockets close, or the whole machine does and they just go quiet.
    if (chance.hits(0.5)) machine.silentUntilMs = timeline.nowMs + 60_000;
    machine.kill();
  }
  if (faults.strikes('wall clock jump', machine.name)) machine.wallOffsetMs = chance.between(-1e9, 1e9);
  if (faults.strikes('service outage', server.name)) service.stopFor(chance.span(50, 10_000));
  if (faults.strikes('server clock step', server.name)) {
    const isFirst = server.wallOffsetMs === 0;
    server.wallOffsetMs += isFirst && chance.hits(0.5) ? MOST_FORWARD_MS : -chance.span(1, 500) - 0.5;
  }
}

const SOCKET_FAULTS = [
  ['hung handshakes', 'hang'],
  ['refused handshakes', 'refuse'],
  ['sockets that throw', 'throw'],
] as const;

/**
 * Returns a function that gives the faults which are no outage one opportunity. A machine's network has one of
 * them at a time, with a rest between, so that no two add up to `timeoutMs`.
 */
export function mildStrikes(
  { chance, faults, timeline, machines, services }: World,
  timeoutMs: number,
): () => void {
  const restsUntilMs = new Map<object, number>();
  return () => {
    const machine = chance.pick(machines);
    const { nowMs } = timeline;
    for (const [fault, kind] of SOCKET_FAULTS) {
      if (faults.strikes(fault, machine.name))
        machine.socketFault = { kind, untilMs: nowMs + chance.span(500, 15_000) };
    }
    const service = chance.pick(services);
    if (faults.strikes('slow service', service.machine.name))
      service.slowDown(chance.between(0.2, 4) * timeoutMs, chance.span(500, 10_000));
    if (faults.strikes('stalled client', machine.name))
      machine.stall(chance.between(0.1, 1.5) * timeoutMs, chance.whole(1, 8));
    if (nowMs < (restsUntilMs.get(machine) ?? 0)) return;
    if (faults.strikes('refusing blip', machine.name))
      machine.refusedUntilMs = nowMs + chance.between(0.1, 0.95) * timeoutMs;
    // What is sent into silence is lost, and the last try must have time to be answered.
    else if (faults.strikes('silent blip', machine.name))
      machine.silentUntilMs = nowMs + chance.between(0.1, 0.7) * timeoutMs;
    else if (faults.strikes('dead connections', machine.name)) machine.connectionsDiedAtMs = nowMs;
    else return;
    restsUntilMs.set(machine, nowMs + 3 * timeoutMs);
  };
}
