import { errorOf } from '../../../src/leasing/errors.ts';
import type { ReportListener } from '../../../src/leasing/locker.ts';
import { Abort, onAbort, type Signal, sleep } from '../../../src/leasing/runtime.ts';
import { MAX_SILENCE_MS } from '../../../src/protocol/limits.ts';
import { hasCode } from '../../../src/protocol/lock-error.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import type { RawSocket } from '../../platform/platform.ts';
import { type Endpoint, keyUrl } from './endpoint.ts';

/**
 * Passes on what the service pushes, until the socket closes or falls silent. It rejects only if the key has too
 * many watches. The poll that follows any other end finds out whether the cause is one that the user must hear of.
 */
export async function watchOverSocket(
  endpoint: Endpoint,
  key: string,
  listener: ReportListener,
  signal: Signal,
): Promise<void> {
  const over = new Abort();
  const unlisten = onAbort(signal, () => over.abort());
  let socket: RawSocket | undefined;
  let wasHeard = false;
  try {
    socket = endpoint.openSocket(keyUrl(endpoint, 'watch', key), endpoint.token, {
      opened() {},
      closed() {
        return over.abort();
      },
      received(text) {
        const message = readMessage(text);
        wasHeard = true;
        if (text === 'pong' || over.aborted) return;
        if (message?.status !== 'ok')
          over.abort(message?.status === 'queue_full' ? errorOf(message) : undefined);
        else listener({ holders: message.holders, waiting: message.waiting, waiters: message.waiters });
      },
    });
    // No ping goes before the first status, so a socket that opens and pushes nothing counts as silent too.
    for (;;) {
      await sleep(endpoint.host.clock, Math.min(endpoint.timeoutMs, MAX_SILENCE_MS / 3), over);
      if (!wasHeard) break;
      wasHeard = false;
      socket.send('ping');
    }
  } catch (error) {
    if (hasCode(error, 'queue_full')) throw error;
  } finally {
    over.abort();
    unlisten();
    try {
      socket?.close();
    } catch {
      // It was closed already.
    }
  }
}
