import type { RawSocket, SocketEvents } from '../../../sdk/platform/platform.ts';
import type { ServerSocket } from '../../../src/service/key/key-sockets.ts';
import type { Path } from './http.ts';

const [OPEN, CLOSED] = [1, 3];
const MAX_ATTACHMENT_BYTES = 16_384;
/** When the platform gives up on a socket whose other end has vanished. */
const DEAD_PEER_MS = 90_000;

/** The object's end of a socket. The instance that accepts it fills in the handlers. */
export class ServerEnd implements ServerSocket {
  readonly name: string;
  readyState = OPEN;
  heardAtMs = 0;
  pingedAtMs: number | undefined;
  send!: (text: string) => void;
  onFrame: ((text: string) => void) | undefined;
  onClose: (() => void) | undefined;
  /** Puts a frame on the wire, past the output gate. */
  readonly transmit: (text: string) => void;
  /** Closes it with no event at this end. */
  readonly drop: () => void;
  #attachment = 'null';

  constructor(name: string, transmit: (text: string) => void, hangUp: () => void) {
    this.name = name;
    this.transmit = transmit;
    this.drop = () => {
      this.readyState = CLOSED;
      hangUp();
    };
  }

  serializeAttachment(attachment: unknown): void {
    const text = JSON.stringify(attachment);
    if (text.length > MAX_ATTACHMENT_BYTES) throw new Error('The attachment is too large');
    this.#attachment = text;
  }

  deserializeAttachment(): unknown {
    return JSON.parse(this.#attachment);
  }
}

/** A WebSocket: each way keeps its order, until the socket breaks or goes silent. */
export function openSocketOver(path: Path, url: string, events: SocketEvents): RawSocket {
  const { world, machine, service, latencyMs } = path;
  const { timeline, faults, chance } = world;
  timeline.count('network: sockets');
  const name = `${machine.name}:${timeline.tally.get('network: sockets')}`;
  const [up, down] = [0, 1].map(() => ({ lastAtMs: 0, isCut: false })) as [Way, Way];
  type Way = { lastAtMs: number; isCut: boolean };
  let isOpenHere = true;

  function carry(way: Way, about: string, arrive: () => void): void {
    if (way.isCut) return;
    if (faults.strikes('broken socket', name, about)) {
      [up.isCut, down.isCut] = [true, true];
      timeline.after(chance.span(1, 500), () => machine.deliver(closedHere));
      timeline.after(chance.span(1, 3000), closedThere);
    } else if (faults.strikes('half-open socket', name, about)) {
      for (const each of chance.hits(0.5) ? [way] : [up, down]) each.isCut = true;
      timeline.after(DEAD_PEER_MS, closedThere);
    } else {
      // Like TCP, which sends again until the network is back.
      const leavesAtMs = Math.max(timeline.nowMs, machine.silentUntilMs);
      const lateMs = faults.delayMs('late frame', 6000, name, about);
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
    if (service.isDown) return server.drop();
    service.object(new URL(url).searchParams.get('key') as string).instance.accept(server);
    toClient('handshake', () => events.opened());
  });
  return {
    send: (text) => carry(up, text, () => server.readyState === OPEN && server.onFrame?.(text)),
    close,
  };
}
