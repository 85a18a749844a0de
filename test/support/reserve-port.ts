import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { type EventEmitter, once } from 'node:events';
import { createServer } from 'node:net';

const HOST = '127.0.0.1';
/** The system picks ephemeral ports from 32768 up on Linux, and from 49152 up on macOS and Windows. */
export const BELOW_EPHEMERAL = [20_000, 32_768] as const;
const TRIES = 100;

async function isBound(socket: EventEmitter): Promise<boolean> {
  try {
    await once(socket, 'listening');
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return false;
    throw error;
  }
}

/**
 * Reserves a free TCP port until this process ends, unless a server or another test has it.
 * The reservation is the UDP port of the same number, which leaves the TCP port open to a server.
 */
async function tryReserve(port: number): Promise<boolean> {
  const reservation = createSocket('udp4').bind(port, HOST).unref();
  if (await isBound(reservation)) {
    const probe = createServer((socket) => socket.destroy()).listen(port, HOST);
    if (await isBound(probe)) {
      await once(probe.close(), 'close');
      return true;
    }
  }
  await once(reservation.close(), 'close');
  return false;
}

/**
 * A loopback port for a server that starts later or restarts, or where nothing should listen.
 * A port from `listen(0)` will not do: once it is closed, the system may give it to any other socket.
 */
export async function reservePort(pick = () => randomInt(...BELOW_EPHEMERAL)): Promise<number> {
  for (let tries = 0; tries < TRIES; tries++) {
    const port = pick();
    if (await tryReserve(port)) return port;
  }
  throw new Error(`No free port was found in ${TRIES} tries.`);
}
