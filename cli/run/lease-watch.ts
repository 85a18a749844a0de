import { handleBehind } from '../../sdk/client/handle-of.ts';
import { type Lease, LockError } from '../../sdk/index.ts';
import { platform } from '../../sdk/platform/node.ts';

/** How long a command may go on under its lease. */
export interface LeaseWatch {
  /** Aborts when the lease is lost, or so near its end that the command must begin to stop. */
  ending: AbortSignal;
  leftMs(): number;
  /** Asks the backend now. If the lease is gone, `ending` has aborted when this resolves. */
  confirm(): Promise<void>;
  close(): void;
}

/** What a lease and an attempt at a `once` have in common. */
export type CommandLease = Pick<Lease, 'key' | 'fence' | 'signal' | 'renew'>;

export async function watchLease(lease: CommandLease, killAfterMs: number): Promise<LeaseWatch> {
  const { grant } = handleBehind(lease);
  const { clock } = platform;
  const leftMs = () => grant.validUntilMs - clock.nowMs();
  // Renewal begins when half of the TTL is left, and keeps at least half of that time for its retries.
  const noticeMs = Math.min(killAfterMs, grant.ttlMs / 4);
  const confirm = () => lease.renew().catch(() => {});
  // A grant that was slow to arrive may have little time left.
  if (leftMs() < 2 * noticeMs) await confirm();

  const ending = new AbortController();
  const onLost = (): void => ending.abort(lease.signal.reason);
  lease.signal.addEventListener('abort', onLost);
  let cancel = (): void => {};
  function watch(): void {
    if (lease.signal.aborted) onLost();
    else if (leftMs() > noticeMs) cancel = clock.after(leftMs() - noticeMs, watch);
    else ending.abort(new LockError('lease_lost', 'The lease is running out, and no renewal was confirmed.'));
  }
  watch();
  return { ending: ending.signal, leftMs, confirm, close: () => cancel() };
}
