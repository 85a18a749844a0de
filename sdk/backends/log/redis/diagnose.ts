/**
 * Three things look like an outage through a driver, and are none. A plain port says nothing to a TLS handshake, a
 * TLS port hangs up on plain text, and a full server hangs up before the driver has read why. So the port is asked
 * directly. It is sent no login, and nothing but a PING or a handshake.
 */
import { connect as connectPlain, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { Clock } from '../../../../src/leasing/runtime.ts';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { ignore } from '../driver.ts';
import type { Endpoint } from './url.ts';

/** Returns the real fault, if the port shows one. Each question gets `withinMs`. */
export async function diagnose(
  { host, port, isTls }: Endpoint,
  clock: Clock,
  withinMs: number,
): Promise<Error | undefined> {
  const first = (event: string, socket: Socket) =>
    new Promise<string | undefined>((resolve) => {
      const cancel = clock.after(withinMs, () => socket.destroy());
      socket.unref().on('error', ignore);
      socket.on('close', () => resolve(void cancel()));
      socket.once(event, (data) => {
        resolve(String(data));
        socket.destroy();
      });
    });

  const plain = connectPlain({ host, port });
  plain.write('PING\r\n');
  const reply = (await first('data', plain)) ?? '';
  if (reply.startsWith('-ERR max number of clients')) return new Error(reply.slice(1).trim());
  if (/^(\+PONG|-NOAUTH|-NOPERM)/.test(reply)) {
    const advice = 'This port does not speak TLS. Use the port that does, or redis://.';
    return isTls ? new LockError('invalid', advice) : undefined;
  }
  if (isTls) return undefined;
  const servername = isIP(host) ? undefined : host;
  const speaksTls = await first(
    'secureConnect',
    connectTls({ host, port, servername, rejectUnauthorized: false }),
  );
  return speaksTls ? new LockError('invalid', 'This port speaks only TLS. Use rediss://.') : undefined;
}
