import { LockError } from '../core/lock-error.ts';
import type { Ending, Held, LossReason } from '../core/messages.ts';
import { type Answer, errorOf, sendTwice } from './exchange.ts';
import type { Grant, Scope, Ticket } from './grantor.ts';
import { KeepAlive } from './keep-alive.ts';
import { isUnreachable, type Line, type LineReply } from './link.ts';
import { backOffMs, type Cancel, type Runtime } from './runtime.ts';

export const DRIFT_MARGIN_MS = 20;
const DRIFT_MARGIN_SHARE = 0.05;

/**
 * Until when a lease surely lasts, on the client's own clock. The key counts `validForMs` from when it
 * received the message, which cannot be before it was sent, so no two clocks are compared.
 */
export function validUntil(sentAtMs: number, { validForMs }: Held): number {
  return sentAtMs + validForMs * (1 - DRIFT_MARGIN_SHARE) - DRIFT_MARGIN_MS;
}

export function isHeld(reply: LineReply): reply is Held {
  return reply.status === 'locked' || reply.status === 'renewed';
}

/** What a grant needs of the grantor that made it. */
export interface GrantContext {
  readonly scope: Scope;
  readonly runtime: Runtime;
  readonly closed: boolean;
  openLine(key: string, id: string): Line;
}

/** A lease on one key of one link. Once it has counted itself lost, it never comes back. */
export class LinkGrant implements Grant {
  readonly scope: Scope;
  readonly fence: number;
  ttlMs: number;
  validUntilMs = -Infinity;
  readonly #context: GrantContext;
  readonly #ticket: Ticket;
  readonly #line: Line;
  readonly #keepAlive: KeepAlive;
  readonly #lost = new AbortController();
  /** `lapsed`: past its deadline here, though the key may hold it still. `gone`: the key said so. */
  #state: 'held' | 'lapsed' | 'gone' | 'let go' = 'held';
  #released: Promise<boolean> | undefined;
  #cancelLapse: Cancel | undefined;
  /** Why the last renewal failed. */
  #refusal: LockError | undefined;

  constructor(context: GrantContext, ticket: Ticket, line: Line, held: Held, sentAtMs: number) {
    this.scope = context.scope;
    this.fence = held.fence;
    this.ttlMs = held.ttlMs;
    this.#context = context;
    this.#ticket = ticket;
    this.#line = line;
    this.#keepAlive = new KeepAlive(this, context.runtime);
    this.#extend(held, sentAtMs);
    line.onUntied = () => this.#keepAlive.renewNow();
    void line.lost.then((reason) => this.#lose('gone', reason));
  }

  get lost(): AbortSignal {
    this.#isHeld();
    return this.#lost.signal;
  }

  async renew(ttlMs?: number): Promise<void> {
    if (this.#isHeld()) {
      const request = { op: 'renew', id: this.#ticket.id, ttlMs } as const;
      this.#applyRenewal(await sendTwice(this.#line, request, this.#context.runtime));
    }
    if (this.#isHeld()) return;
    throw this.#lost.signal.reason ?? new LockError('lease_lost', 'The lease was released or detached.');
  }

  stopRenewing(): void {
    this.#keepAlive.stop();
  }

  release(ending: Ending = {}): Promise<boolean> {
    this.#released ??= this.#release(ending);
    return this.#released;
  }

  detach(): Ticket[] {
    if (this.#isHeld()) this.#line.close(false);
    this.#stop('let go');
    this.#released ??= Promise.resolve(false);
    return [this.#ticket];
  }

  #applyRenewal({ reply, sentAtMs }: Answer): void {
    if (!this.#isHeld()) return;
    if (reply.status === 'not_held') this.#lose('gone', reply.reason);
    else if (!isHeld(reply)) {
      this.#refusal = errorOf(reply);
      throw this.#refusal;
    }
    // Another fence means that the lease ended and a late copy of its acquire was granted since.
    else if (reply.fence !== this.fence) this.#lose('lapsed', 'expired');
    else this.#extend(reply, sentAtMs);
  }

  #extend(held: Held, sentAtMs: number): void {
    const { clock } = this.#context.runtime;
    this.#refusal = undefined;
    this.ttlMs = held.ttlMs;
    this.validUntilMs = Math.max(this.validUntilMs, validUntil(sentAtMs, held));
    this.#cancelLapse?.();
    this.#cancelLapse = clock.after(this.validUntilMs - clock.nowMs(), () => this.#lose('lapsed'));
    this.#keepAlive.plan();
  }

  /** After a pause the deadline may have passed before its timer has had a turn, so every use looks. */
  #isHeld(): boolean {
    if (this.#context.runtime.clock.nowMs() >= this.validUntilMs) this.#lose('lapsed');
    return this.#state === 'held';
  }

  #lose(state: 'lapsed' | 'gone', reason?: LossReason): void {
    if (this.#state !== 'held') return;
    this.#stop(state);
    this.#line.close(state === 'gone');
    const message =
      reason === 'forced'
        ? 'The lease was released by force.'
        : `The lease ran out before a renewal was confirmed. ${this.#refusal?.message ?? 'Raise ttlMs if pauses are this long.'}`;
    this.#lost.abort(new LockError('lease_lost', message, { cause: reason ?? 'expired' }));
  }

  #stop(state: 'lapsed' | 'gone' | 'let go'): void {
    this.#state = state;
    this.#keepAlive.stop();
    this.#cancelLapse?.();
  }

  async #release(ending: Ending): Promise<boolean> {
    const held = this.#isHeld();
    if (this.#state === 'gone' && !ending.unused) return false;
    this.#stop('let go');
    // Work that outlived its lease must not be announced as done.
    const { reply, inDoubt } = await this.#sendRelease(
      held ? ending : { unused: ending.unused },
      held && this.#line,
    );
    // After a repeat, a bare `not_held` may only mean that the first copy got through.
    return held && !(reply.status === 'not_held' && (reply.reason || !inDoubt));
  }

  async #sendRelease(ending: Ending, openLine: Line | false, retries = 0): Promise<Answer> {
    const context = this.#context;
    const { key, id } = this.#ticket;
    const line = openLine || context.openLine(key, id);
    const answer = await sendTwice(line, { op: 'release', id, ...ending }, context.runtime);
    line.close(answer.reply.status === 'released' || answer.reply.status === 'not_held');

    // The caller goes on now. Trying again behind its back spares the waiters the rest of the TTL.
    const { clock } = context.runtime;
    if (isUnreachable(answer.reply) && clock.nowMs() < this.validUntilMs) {
      clock.after(backOffMs(context.runtime, retries, 100, 10_000), () => {
        if (!context.closed) void this.#sendRelease(ending, false, retries + 1);
      });
    }
    return answer;
  }
}
