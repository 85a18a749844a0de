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
