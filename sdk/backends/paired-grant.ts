import type { LockError } from '../../src/core/lock-error.ts';
import type { Ending } from '../../src/core/messages.ts';
import type { Grant, Scope, Ticket } from '../../src/leasing/grantor.ts';
import { JoinedGrant } from '../../src/leasing/joined-grant.ts';
import { onAbort, type Runtime } from '../../src/leasing/runtime.ts';

/**
 * A key's lock on the backend, with the same key's lock on the fallback behind it. The second is what keeps
 * out a neighbour who finds the backend unreachable, so it stays even if the first is lost.
 */
export class PairedGrant extends JoinedGrant {
  readonly #first: Grant;
  readonly #second: Grant;
  readonly #runtime: Runtime;

  constructor(first: Grant, second: Grant, runtime: Runtime) {
    super([first, second], 2, 'stay');
    this.#first = first;
    this.#second = second;
    this.#runtime = runtime;
    onAbort(first.lost, (error) => {
      if ((error as LockError).cause === 'forced') this.#dropSecond();
    });
  }

  override get scope(): Scope {
    return this.#first.scope;
  }

  override get fence(): number | null {
    return this.#first.fence;
  }

  override stopRenewing(afterLoss?: boolean): void {
    this.#first.stopRenewing();
    if (!afterLoss) this.#second.stopRenewing();
  }

  override async release(ending: Ending = {}): Promise<boolean> {
    const each = this.endingFor(ending);
    const heldSecond = await this.#second.release(each);
    return (await this.#first.release(each)) && heldSecond;
  }

  /** Whoever resumes may be on another host, where it could never release this one's second lock. */
  override detach(): Ticket[] {
    this.#dropSecond();
    return this.#first.detach();
  }

  #dropSecond(): void {
    this.#runtime.stayFor(this.#second.release({ unused: true }));
  }
}
