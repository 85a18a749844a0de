/** The two phases of a call, the wait and the hold. Each is a span and an entry in a histogram. */
import { type Attributes, type Context, context, type Span, SpanStatusCode, trace } from '@opentelemetry/api';
import { onAbort } from '../../../src/leasing/signal.ts';
import { hasCode, LockError } from '../../../src/protocol/lock-error.ts';
import { handleBehind } from '../../client/handle-of.ts';
import type { Lease, MultiLease } from '../../client/lease.ts';
import type { Attempt } from '../../client/once.ts';
import { errorType, type InstrumentOptions, keyAttributes, statusMessage } from './attributes.ts';
import { instruments } from './metrics.ts';

type LeaseOrAttempt = Lease | MultiLease | Attempt;

class Phase {
  protected readonly span: Span;
  protected readonly options: InstrumentOptions;
  protected hasEnded = false;
  readonly #name: 'wait' | 'hold';
  readonly #startMs = performance.now();

  constructor(name: 'wait' | 'hold', attributes: Attributes, parent: Context, options: InstrumentOptions) {
    this.#name = name;
    this.options = options;
    this.span = trace.getTracer('herdlock').startSpan(`herdlock.${name}`, { attributes }, parent);
  }

  protected markFailed(error: unknown, type = errorType(error)): void {
    if (this.hasEnded) return;
    this.span.setAttribute('error.type', type);
    this.span.setStatus({ code: SpanStatusCode.ERROR, message: statusMessage(error, this.options) });
  }

  /** `labels` go on the metric too, so they must have few values: never a key. */
  protected finish(labels: Attributes): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.span.setAttributes(labels).end();
    instruments()[this.#name].record((performance.now() - this.#startMs) / 1000, labels);
  }
}

export class WaitPhase extends Phase {
  /** The caller's context, which is the parent of the hold too. */
  readonly #parent = context.active();

  constructor(keys: unknown, options: InstrumentOptions) {
    super('wait', keyAttributes(keys, options), context.active(), options);
  }

  end(outcome: string): void {
    this.finish({ 'herdlock.outcome': outcome });
  }

  granted(lease: LeaseOrAttempt): HoldPhase {
    this.end('locked');
    return new HoldPhase(lease, this.#parent, this.options);
  }

  /** Ends the wait if the call rejects before it has a lease. An abort is the caller's wish, and no failure. */
  async watch<T>(call: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    try {
      return await call;
    } catch (error) {
      if (signal?.aborted && error === signal.reason) this.end('aborted');
      const outcome = error instanceof LockError ? error.code : 'error';
      if (outcome === 'timeout' && !this.hasEnded) instruments().timeouts.add(1);
      this.markFailed(error);
      this.end(outcome);
      throw error;
    }
  }
}

export class HoldPhase extends Phase {
  readonly #lease: LeaseOrAttempt;
  readonly #context: Context;
  #isLost = false;

  constructor(lease: LeaseOrAttempt, parent: Context, options: InstrumentOptions) {
    const about = keyAttributes('keys' in lease ? lease.keys : lease.key, options);
    super(
      'hold',
      'fence' in lease ? { ...about, 'herdlock.fence': lease.fence ?? undefined } : about,
      parent,
      options,
    );
    this.#lease = lease;
    if ('attempt' in lease) this.span.setAttribute('herdlock.attempt', lease.attempt);
    this.#context = trace.setSpan(parent, this.span);
    onAbort(lease.signal, (reason) => hasCode(reason, 'lease_lost') && this.#lost(reason));
    if ('detach' in lease) this.#endWithLease(lease);
  }

  /** Runs the work, so that its own spans fall under this one. */
  async run<T>(work: () => T): Promise<Awaited<T>> {
    try {
      return await context.with(this.#context, work);
    } catch (error) {
      if (!this.#isLost) this.markFailed(error);
      throw error;
    }
  }

  /** For a call that fails after its work, as a `once` does whose success could not be stored. */
  fail(error: unknown): void {
    if (hasCode(error, 'lease_lost')) this.#lost(error);
    else if (!this.#isLost) this.markFailed(error);
  }

  #lost(error: unknown): void {
    if (this.#isLost || this.hasEnded) return;
    this.#isLost = true;
    // A loss that aborted the signal was counted as the client's event.
    if (!this.#lease.signal.aborted) instruments().losses.add(1);
    this.markFailed(error, 'lease_lost');
  }

  end(): void {
    this.finish({ 'herdlock.scope': this.#lease.scope });
  }

  /** The release may come after the call has returned, when a stream or a nested call still uses the lease. */
  #endWithLease(lease: Lease | MultiLease): void {
    handleBehind(lease).onEnd((wasHeld) => {
      if (!wasHeld) this.#lost('The lease had ended before its release.');
      this.end();
    });
    const { detach } = lease;
    lease.detach = () => {
      const ticket = detach();
      this.end();
      return ticket;
    };
  }
}
