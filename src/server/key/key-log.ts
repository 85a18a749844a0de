import type { Effects } from '../../core/moves.ts';
import type { Failure } from '../../protocol/messages.ts';
import { type log, rationed } from '../log.ts';

/** What keys write to the log. Fields are picked by name, because holders and waiters carry their ids. */
export class KeyLog {
  readonly #write: typeof log;
  readonly #writeRefusal: typeof log;

  constructor(write: typeof log, nowMs: () => number) {
    this.#write = write;
    this.#writeRefusal = rationed(write, nowMs);
  }

  stepped(key: string | undefined, { losses, waiters }: Effects, nowMs: number): void {
    for (const { holder, reason } of losses) {
      const { owner, fence, grantedAtMs, expiresAtMs } = holder;
      // An expiry may be noticed long after it happened.
      const endMs = reason === 'expired' ? expiresAtMs : nowMs;
      this.#write({ event: reason, key, owner, fence, heldMs: endMs - grantedAtMs });
    }
    for (const { kind, item } of waiters) {
      if (kind === 'put' || item.deadlineMs > nowMs) continue;
      this.#writeRefusal({
        event: 'refused',
        key,
        status: 'timeout',
        owner: item.owner,
        waitedMs: nowMs - item.sinceMs,
      });
    }
  }

  refused(key: string | undefined, { status }: Failure): void {
    // A try that finds the key taken is routine, as is a release sent twice. Waits that run out are logged above.
    if (status !== 'timeout' && status !== 'not_held') this.#writeRefusal({ event: 'refused', key, status });
  }
}
