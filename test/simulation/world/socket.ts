import type { RawSocket, SocketEvents } from '../../../sdk/platform/platform.ts';
import type { Path } from './http.ts';
import { CLOSED, OPEN, ServerEnd } from './server-end.ts';

/** When the platform gives up on a socket whose other end has vanished. */
const DEAD_PEER_MS = 90_000;

/** A WebSocket: each way keeps its order, until the socket breaks or goes silent. */
export function openSocketOver(path: Path, url: string, events: SocketEvents): RawSocket {
  const { world, machine, service, latencyMs } = path;
  const { timeline, faults, chance } = world;
  timeline.count('network: sockets');
  const name = `${machine.name}:${timeline.tally.get('network: sockets')}`;
  const [up, down] = [0, 1].map(() => ({ lastAtMs: 0, isCut: false })) as [Way, Way];
  type Way = { lastAtMs: number; isCut: boolean };
  let isOpenHere = true;
  const openedAtMs = timeline.nowMs;
  const fault = timeline.nowMs < (machine.socketFault?.untilMs ?? 0) ? machine.socketFault?.kind : undefined;

  function carry(way: Way, about: string, arrive: () => void): void {
    if (way.isCut) return;
    if (fault === 'hang' || openedAtMs < machine.connectionsDiedAtMs) {
      [up.isCut, down.isCut] = [true, true];
      timeline.after(DEAD_PEER_MS, closedThere);
    } else if (faults.strikes('broken socket', name, about)) {
      [up.isCut, down.isCut] = [true, true];
      timeline.after(chance.span(1, 500), () => machine.deliver(closedHere));
      timeline.after(chance.span(1, 3000), closedThere);
    } else if (faults.strikes('half-open socket', name, about)) {
      for (const each of chance.hits(0.5) ? [way] : [up, down]) each.isCut = true;
      timeline.after(DEAD_PEER_MS, closedThere);
    } else {
      // Like TCP, which sends again until the network is back.
      const leavesAtMs = Math.max(timeline.nowMs, machine.silentUntilMs);
      const slowMs = way === up && about.startsWith('{') ? service.delayMs : 0;
      const lateMs = faults.delayMs('late frame', 6000, name, about) + slowMs;
      way.lastAtMs = Math.max(way.lastAtMs, leavesAtMs + latencyMs() + lateMs);
      timeline.at(way.lastAtMs, arrive);
    }
  }

  const toClient = (about: string, run: () => void) =>
    carry(down, about, () => machine.deliver(() => isOpenHere && run()));

  const server = new ServerEnd(
    name,
    (text) => toClient(text, () => events.received(text)),
    () => toClient('close', closedHere),
  );

  function closedThere(): void {
    if (server.readyState !== OPEN) return;
    server.readyState = CLOSED;
    server.onClose?.();
  }

  function leave(): boolean {
    if (!machine.connections.delete(close)) return false;
    isOpenHere = false;
    machine.sockets--;
    return true;
  }

  function closedHere(): void {
    if (leave()) events.closed();
  }

  function close(): void {
    if (leave()) carry(up, 'close', closedThere);
  }

  machine.sockets++;
  machine.connections.add(close);
  carry(up, 'handshake', () => {
    if (server.readyState !== OPEN) return;
    if (service.isDown || fault === 'refuse' || timeline.nowMs < machine.refusedUntilMs) return server.drop();
    service.object(new URL(url).searchParams.get('key') as string).instance.accept(server);
    toClient('handshake', () => events.opened());
  });
  return {
    send(text) {
      if (fault === 'throw') throw new TypeError('bufferUtil.mask is not a function');
      carry(up, text, () => server.readyState === OPEN && server.onFrame?.(text));
    },
    close,
  };
}
