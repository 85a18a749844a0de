import { once } from 'node:events';
import { type AddressInfo, createServer, isIPv6 } from 'node:net';
import { CommandError, EXIT, UsageError } from '../exit.ts';
import { quoted } from '../terminal.ts';

export function hostAndPort(host: string, port: number): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Tries the address out, before anything else is started. Gives the host's IP address. */
export async function checkAddress(host: string, port: number): Promise<string> {
  // To Node an empty host means every interface, which an unset shell variable must not bring about.
  if (host === '') throw new UsageError('--host is empty. Give an address, such as 127.0.0.1 or 0.0.0.0.');
  const probe = createServer((socket) => socket.destroy()).listen(port, host.replace(/^\[(.*)\]$/, '$1'));
  try {
    await once(probe, 'listening');
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code !== 'EADDRINUSE' && code !== 'EACCES') {
      throw new UsageError(`--host ${quoted(host)} is not an address of this machine (${code}).`);
    }
    const problem = code === 'EACCES' ? 'is closed to this user' : 'is in use';
    throw new CommandError(
      `Port ${port} on ${host} ${problem}. Choose another with --port.`,
      EXIT.unavailable,
    );
  }
  const { address } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return address;
}
