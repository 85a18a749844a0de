import { LockError } from '../protocol/lock-error.ts';
import type { Held, ReleaseOptions, Terms } from '../protocol/messages.ts';
import type { BackendContext } from './context.ts';
import { errorOf } from './errors.ts';
import { closeAfterRelease } from './release.ts';
import { RenewingGrant } from './renewing-grant.ts';
import { UNANSWERED_TIMEOUTS } from './requests/patience.ts';

/** A success is sent again for as long as its lease lasts, but within these bounds, because its caller is waiting. */
const SHORTEST_TRY_MS = 1000;
const LONGEST_TRY_MS = 30_000;

/** The lease of one attempt at a `once`. */
export class AttemptGrant extends RenewingGrant {
  readonly attempt: number;

  constructor(context: BackendContext, terms: Terms, held: Held) {
    super(context, terms, held);
    this.attempt = held.attempt as number;
  }

  /**
   * Stores the success and ends the lease, in one write. Unlike a release, it is worth sending after the lease was
   * lost: the key takes it if nobody has come since. It rejects unless the key has confirmed it.
   */
  async succeed(result: Pick<ReleaseOptions, 'value' | 'omitted'>): Promise<void> {
    const { id, client } = this.acquisition;
    const { runtime, timeoutMs } = this.context;
    const acquisition = this.isHeld() ? this.acquisition : client.open(id);
    const forMs = Math.max(
      SHORTEST_TRY_MS,
      UNANSWERED_TIMEOUTS * timeoutMs,
      Math.min(this.leftMs(), LONGEST_TRY_MS),
    );
    acquisition.withdraw();
    const { answer } = acquisition.send(
      { op: 'release', id, done: true, ...result },
      { retryUntilMs: runtime.clock.nowMs() + forMs },
    );
    this.endWith(answer.then(({ reply }) => reply.status === 'released'));
    const { reply } = await answer;
    closeAfterRelease(acquisition, reply);
    if (reply.status === 'released') return;
    const { code, message, cause } = errorOf(reply);
    const what =
      code === 'lease_lost'
        ? 'its lease was lost and the key was taken since, so its success is not stored.'
        : `its success may not be stored. ${message}`;
    throw new LockError(code, `The work has run, but ${what}`, { cause });
  }
}
