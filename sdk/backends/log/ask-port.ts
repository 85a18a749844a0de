/** Asks a server's port directly, where a driver hides why it cannot connect. */
import { isIP, type Socket } from 'node:net';
import { connect } from 'node:tls';
import type { Clock } from '../../../src/leasing/clock.ts';
import { ignore } from './driver.ts';

/** Hosts that share an address route by the server's name, which Node sends only if it is told to. */
export function serverNameOf(host: string): string | undefined {
  return isIP(host) ? undefined : host;
}

/** Returns the event's data as text, or nothing if the socket ends or the time runs out first. It closes the socket. */
export function firstEvent(
  socket: Socket,
  event: string,
  clock: Clock,
  withinMs: number,
): Promise<string | undefined> {
  return new Promise((resolve) => {
    const cancel = clock.after(withinMs, () => socket.destroy());
    socket.unref().on('error', ignore);
    socket.on('close', () => resolve(void cancel()));
    socket.once(event, (data) => {
      resolve(String(data));
      socket.destroy();
    });
  });
}

/** Nothing is sent after the handshake, so it does not matter whose certificate it is. */
export async function speaksTls(
  host: string,
  port: number,
  clock: Clock,
  withinMs: number,
): Promise<boolean> {
  const socket = connect({ host, port, servername: serverNameOf(host), rejectUnauthorized: false });
  return (await firstEvent(socket, 'secureConnect', clock, withinMs)) !== undefined;
}
