/**
 * Three things look like an outage through a driver, and are none. A plain port says nothing to a TLS handshake, a
 * TLS port hangs up on plain text, and a full server hangs up before the driver has read why. So the port is asked
 * directly. It is sent no login, and nothing but a PING or a handshake.
 */
import { connect } from 'node:net';
import type { Clock } from '../../../../src/leasing/clock.ts';
import { LockError } from '../../../../src/protocol/lock-error.ts';
import { firstEvent, speaksTls } from '../ask-port.ts';
import type { TcpAddress } from './url.ts';

/** Returns the real fault, if the port shows one. Each question gets `withinMs`. */
export async function diagnose(
  { host, port, isTls }: TcpAddress,
  clock: Clock,
  withinMs: number,
): Promise<Error | undefined> {
  const plain = connect({ host, port });
  plain.write('PING\r\n');
  const reply = (await firstEvent(plain, 'data', clock, withinMs)) ?? '';
  if (reply.startsWith('-ERR max number of clients')) return new Error(reply.slice(1).trim());
  if (/^(\+PONG|-NOAUTH|-NOPERM)/.test(reply)) {
    const advice = 'This port does not speak TLS. Use the port that does, or redis://.';
    return isTls ? new LockError('invalid', advice) : undefined;
  }
  if (isTls || !(await speaksTls(host, port, clock, withinMs))) return undefined;
  return new LockError('invalid', 'This port speaks only TLS. Use rediss://.');
}
