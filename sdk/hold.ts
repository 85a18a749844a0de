import { isSendable, ttlMs } from '../src/core/fields.ts';
import { aboutKey, LockError } from '../src/core/lock-error.ts';
import type { Ending, Json } from '../src/core/messages.ts';
import { optional, record } from '../src/core/schema.ts';
import { duration, quote } from '../src/core/text.ts';
import type { Grant } from '../src/leasing/grantor.ts';
import { JoinedGrant } from '../src/leasing/joined-grant.ts';
import { type Cancel, onAbort, type Runtime } from '../src/leasing/runtime.ts';
import type { Lease, MultiLease } from './lease.ts';
import { type HoldOptions, readOptions } from './options.ts';
import { writeTicket } from './ticket.ts';

const renewOptions = record({ ttlMs: optional(ttlMs) });
/** Node 20 and some browsers have only the registered symbol, which is also what compilers fall back to. */
export const asyncDispose: typeof Symbol.asyncDispose =
  Symbol.asyncDispose ?? Symbol.for('Symbol.asyncDispose');

export interface HoldHooks {
  lost(key: string, error: LockError): void;
  /** Nothing is left to release. */
  ended(hold: Hold): void;
}

/** The value as a waiter would get it, or nothing if it cannot be sent. */
export function toSendable(value: unknown): Json | undefined {
  try {
    const json: Json = JSON.parse(JSON.stringify(value));
    return json !== null && isSendable(json) ? json : undefined;
  } catch {
    return undefined;
  }
}

/** What stands behind a `Lease` or `MultiLease`. The client has this side; users get only the lease. */
export class Hold {
  readonly grant: Grant;
  readonly #grants: Map<string, Grant>;
  readonly #firstKey: string;
  readonly #runtime: Runtime;
  readonly #hooks: HoldHooks;
  readonly #abort = new AbortController();
  readonly #cancelMaxHold: Cancel;
  #loss: LockError | undefined;
  #ended: Promise<boolean> | undefined;

  constructor(grants: Map<string, Grant>, options: HoldOptions, runtime: Runtime, hooks: HoldHooks) {
    const parts = [...grants.values()];
    this.grant = parts.length === 1 ? (parts[0] as Grant) : new JoinedGrant(parts);
    this.#grants = grants;
    this.#firstKey = grants.keys().next().value as string;
    this.#runtime = runtime;
    this.#hooks = hooks;

    const { autoRenew = true, maxHoldMs = Infinity } = options;
    if (!autoRenew) this.grant.stopRenewing();
    this.#cancelMaxHold = runtime.clock.after(maxHoldMs, () => {
      this.#lose(
        this.#firstKey,
        new LockError('lease_lost', `Given up after maxHoldMs, ${duration(maxHoldMs)}.`),
      );
      void this.end({});
    });
    for (const [key, part] of grants) onAbort(part.lost, (error) => this.#lose(key, error));
  }

  /** Why `end` gave false. */
  get loss(): unknown {
    return (
      this.#loss ??
      aboutKey(this.#firstKey, new LockError('lease_lost', 'The lease had ended before its release.'))
    );
  }

  asLease(): Lease {
    return Object.assign(this.#holding(false), { key: this.#firstKey, fence: this.grant.fence });
  }

  asMultiLease(): MultiLease {
    const fenceOf = (key: string) => {
      const part = this.#grants.get(key);
      if (!part) throw new LockError('invalid', `${quote(String(key))} is not one of this lease's keys.`);
      return part.fence;
    };
    return Object.assign(this.#holding(true), { keys: Object.freeze([...this.#grants.keys()]), fenceOf });
  }

  /** Asks the holder to stop, while the lease stays held. */
  interrupt(error: LockError): void {
    this.#abort.abort(error);
  }

  /** Releases once. Every call gives whether the lease was held until then. */
  end(ending: Ending): Promise<boolean> {
    if (!this.#ended) {
      const wasHeld = this.#isHeld();
      // A listener of the loss that was just noticed may have released.
      this.#ended ??= this.grant.release(wasHeld ? ending : {}).then((held) => {
        this.#hooks.ended(this);
        return held && wasHeld;
      });
      this.#cancelMaxHold();
      this.#runtime.stayFor(this.#ended);
    }
    return this.#ended;
  }

  #isHeld(): boolean {
    return !this.grant.lost.aborted && !this.#loss;
  }

  #holding(isMulti: boolean): Omit<Lease, 'key' | 'fence'> {
    const release = async (ending: Ending) => {
      const isFirst = !this.#ended;
      return (await this.end(ending)) && isFirst;
    };
    const signal = () => {
      // After a pause, this notices a deadline whose timer has not had its turn yet.
      this.#isHeld();
      return this.#abort.signal;
    };
    return {
      scope: this.grant.scope,
      get signal() {
        return signal();
      },
      release: () => release({}),
      complete: (value) => release({ done: true, value: toSendable(value) }),
      renew: (options) => this.#renew(options),
      detach: () => this.#detach(isMulti),
      [asyncDispose]: async () => void (await this.end({})),
    };
  }

  async #renew(options: unknown): Promise<void> {
    const { ttlMs } = readOptions(renewOptions, options);
    this.#mustBeHeld();
    const renewal = this.grant.renew(ttlMs);
    this.#runtime.stayFor(renewal);
    await renewal.catch((error) => {
      throw this.#loss ?? aboutKey(this.#firstKey, error);
    });
  }

  #detach(isMulti: boolean): string {
    this.#mustBeHeld();
    if ([...this.#grants.values()].some((part) => part.fence === null)) {
      throw new LockError(
        'invalid',
        'Only a lease with a fence can be detached. Set minScope to be sure of one.',
      );
    }
    const tickets = this.grant.detach();
    this.#ended = Promise.resolve(true);
    this.#cancelMaxHold();
    this.#hooks.ended(this);
    return writeTicket(isMulti ? tickets : (tickets[0] as (typeof tickets)[0]));
  }

  #mustBeHeld(): void {
    if (!this.#isHeld()) throw this.loss;
    if (this.#ended)
      throw aboutKey(this.#firstKey, new LockError('lease_lost', 'The lease was released or detached.'));
  }

  #lose(key: string, error: unknown): void {
    if (this.#loss || this.#ended) return;
    this.#loss = aboutKey(key, error) as LockError;
    this.#abort.abort(this.#loss);
    this.#hooks.lost(key, this.#loss);
  }
}
