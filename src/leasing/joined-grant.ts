import type { Ending } from '../core/messages.ts';
import { type Grant, narrowest, type Scope, type Ticket } from './grantor.ts';
import { onAbort } from './runtime.ts';

/** Several grants that count as one while `need` of them are held: all of n, or a majority. */
export class JoinedGrant implements Grant {
  readonly parts: Grant[];
  readonly #need: number;
  readonly #lost = new AbortController();

  /**
   * Once the whole is lost, the parts that are left may still be in use, so they are not released.
   * By default they lapse, since a holder that has lost its lease may never call `release`.
   */
  constructor(parts: Grant[], need = parts.length, survivors: 'lapse' | 'stay' = 'lapse') {
    this.parts = parts;
    this.#need = need;
    let losses = 0;
    for (const part of parts) {
      onAbort(part.lost, (reason) => {
        if (parts.length - ++losses >= need) return;
        this.#lost.abort(reason);
        if (survivors === 'lapse') for (const each of parts) if (!each.lost.aborted) each.stopRenewing(true);
      });
    }
  }

  get scope(): Scope {
    return narrowest(this.parts.map((part) => part.scope));
  }

  get fence(): number | null {
    return null;
  }

  get ttlMs(): number {
    return Math.min(...this.parts.map((part) => part.ttlMs));
  }

  get validUntilMs(): number {
    const ends = this.parts.map((part) => (part.lost.aborted ? -Infinity : part.validUntilMs));
    return ends.sort((a, b) => b - a)[this.#need - 1] as number;
  }

  get lost(): AbortSignal {
    // Asking a part makes it look at its deadline.
    for (const part of this.parts) void part.lost;
    return this.#lost.signal;
  }

  async renew(ttlMs?: number): Promise<void> {
    this.lost.throwIfAborted();
    const held = this.parts.filter((part) => !part.lost.aborted);
    const outcomes = await Promise.allSettled(held.map((part) => part.renew(ttlMs)));
    this.lost.throwIfAborted();
    const failures = outcomes.filter((outcome) => outcome.status === 'rejected');
    if (held.length - failures.length < this.#need) throw failures[0]?.reason;
  }

  stopRenewing(): void {
    for (const part of this.parts) part.stopRenewing();
  }

  async release(ending: Ending = {}): Promise<boolean> {
    const held = await Promise.all(this.parts.map((part) => part.release(this.endingFor(ending))));
    return held.filter(Boolean).length >= this.#need;
  }

  detach(): Ticket[] {
    return this.parts.flatMap((part) => part.detach());
  }

  /** Work that outlived the whole must not be announced as done on a part that survived. */
  protected endingFor(ending: Ending): Ending {
    return this.lost.aborted ? { unused: ending.unused } : ending;
  }
}
