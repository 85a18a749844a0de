import type { ReleaseOptions } from '../../protocol/messages.ts';
import { type Grant, narrowest, type Scope, type Ticket } from '../locker.ts';
import { Abort, onAbort, type Signal } from '../signal.ts';

/** Several grants that count as one while `need` of them are held: all of them, or a majority. It has no fence. */
export class GrantSet implements Grant {
  protected parts: Grant[];
  readonly #need: number;
  readonly #survivors: 'run out' | 'renew';
  protected held: number;
  readonly #lost = new Abort();

  /**
   * When the set is lost, its holder may still be using the parts that are left, so they are not released.
   * By default they stop renewing and run out, because a holder that lost its lease may never call `release`.
   */
  constructor(parts: Grant[], need = parts.length, survivors: 'run out' | 'renew' = 'run out') {
    this.parts = parts;
    this.#need = need;
    this.#survivors = survivors;
    this.held = parts.length;
    for (const part of parts) this.watch(part);
  }

  /** Counts the part's loss against the set. */
  protected watch(part: Grant): void {
    onAbort(part.lost, (reason) => {
      if (--this.held >= this.#need) return;
      this.#lost.abort(reason);
      if (this.#survivors === 'renew') return;
      for (const each of this.parts) if (!each.lost.aborted) each.stopRenewing(true);
    });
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

  get partlyHeldUntilMs(): number {
    return Math.max(...this.parts.map((part) => part.partlyHeldUntilMs));
  }

  get isAged(): boolean {
    return this.parts.filter((part) => !part.isAged && !part.lost.aborted).length < this.#need;
  }

  get lost(): Signal {
    // Reading a part's signal makes that part check its deadline.
    for (const part of this.parts) void part.lost;
    return this.#lost;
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

  async release(options: ReleaseOptions = {}): Promise<boolean> {
    const held = await Promise.all(this.parts.map((part) => part.release(this.optionsForParts(options))));
    return held.filter(Boolean).length >= this.#need;
  }

  checkDetach(): void {
    for (const part of this.parts) part.checkDetach?.();
  }

  detach(): Ticket[] {
    return this.parts.flatMap((part) => part.detach());
  }

  /** Work that outlived the set must not be announced as done on a part that survived. */
  protected optionsForParts(options: ReleaseOptions): ReleaseOptions {
    return this.lost.aborted ? { unused: options.unused } : options;
  }
}

/**
 * A grant from a backend that stands in for the usual one. It has no fence, because its numbers cannot be
 * compared with the usual backend's, and its scope is at most `widest`.
 */
export class SubstituteGrant extends GrantSet {
  readonly #widest: Scope;

  constructor(grant: Grant, widest: Scope = grant.scope) {
    super([grant]);
    this.#widest = widest;
  }

  override get scope(): Scope {
    return narrowest([super.scope, this.#widest]);
  }
}
