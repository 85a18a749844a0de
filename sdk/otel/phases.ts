/** The two phases of a call, the wait and the hold. Each is a span and an entry in a histogram. */
import { type Attributes, type Context, context, type Span, SpanStatusCode, trace } from '@opentelemetry/api';
import { onAbort } from '../../src/leasing/runtime.ts';
import { hasCode, LockError, messageOf } from '../../src/protocol/lock-error.ts';
import type { Lease, MultiLease } from '../client/lease.ts';
import { asyncDispose } from '../client/lease-handle.ts';
import { instruments } from './metrics.ts';

class Phase {
  protected readonly span: Span;
  protected hasEnded = false;
  readonly #name: 'wait' | 'hold';
  readonly #startMs = performance.now();

  constructor(name: 'wait' | 'hold', attributes: Attributes, parent: Context) {
    this.#name = name;
    this.span = trace.getTracer('herdlock').startSpan(`herdlock.${name}`, { attributes }, parent);
  }

  markFailed(type: string, error: unknown): void {
    if (this.hasEnded) return;
    this.span.setAttribute('error.type', type);
    this.span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
  }

  /** `labels` go on the metric too, so they must have few values: never a key. */
  protected finish(labels: Attributes): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.span.setAttributes(labels).end();
    instruments()[this.#name].record((performance.now() - this.#startMs) / 1000, labels);
  }
}

function describeKeys(keys: unknown): Attributes {
  if (!Array.isArray(keys)) return typeof keys === 'string' ? { 'herdlock.key': keys } : {};
  return { 'herdlock.keys': keys.map((each) => each?.key ?? each) };
}

export class Wait extends Phase {
  /** The caller's context, which is the parent of the hold too. */
  readonly #parent = context.active();

  constructor(keys: unknown) {
    super('wait', describeKeys(keys), context.active());
  }

  end(outcome: string): void {
    this.finish({ 'herdlock.outcome': outcome });
  }

  granted(lease: Lease | MultiLease): Hold {
    this.end('locked');
    return new Hold(lease, this.#parent);
  }

  /** Ends the wait if the call rejects before it has a lease. An abort is the caller's wish, and no failure. */
  async watch<T>(call: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    try {
      return await call;
    } catch (error) {
      if (signal?.aborted && error === signal.reason) this.end('aborted');
      const type = error instanceof LockError ? error.code : 'error';
      if (type === 'timeout' && !this.hasEnded) instruments().timeouts.add(1);
      this.markFailed(type, error);
      this.end(type);
      throw error;
    }
  }
}

export class Hold extends Phase {
  readonly #lease: Lease | MultiLease;
  readonly #context: Context;
  #isLost = false;

  constructor(lease: Lease | MultiLease, parent: Context) {
    const about = 'keys' in lease ? describeKeys(lease.keys) : describeKeys(lease.key);
    super(
      'hold',
      'fence' in lease ? { ...about, 'herdlock.fence': lease.fence ?? undefined } : about,
      parent,
    );
    this.#lease = lease;
    this.#context = trace.setSpan(parent, this.span);
    onAbort(lease.signal, (reason) => hasCode(reason, 'lease_lost') && this.lost(reason));
    this.#endWithRelease();
  }

  /** Runs the work, so that its own spans fall under this one. */
  async run<T>(work: () => T): Promise<Awaited<T>> {
    try {
      return await context.with(this.#context, work);
    } catch (error) {
      const name = error instanceof Error ? error.name : 'error';
      if (!this.#isLost) this.markFailed(error instanceof LockError ? error.code : name, error);
      throw error;
    }
  }

  lost(error: unknown): void {
    if (this.#isLost || this.hasEnded) return;
    this.#isLost = true;
    // A loss that aborted the signal was counted as the client's event.
    if (!this.#lease.signal.aborted) instruments().losses.add(1);
    this.markFailed('lease_lost', error);
  }

  end(): void {
    this.finish({ 'herdlock.scope': this.#lease.scope });
  }

  #endWithRelease(): void {
    const { release, complete, detach } = this.#lease;
    const ended = (wasHeld: boolean) => {
      if (!wasHeld) this.lost('The lease had ended before its release.');
      this.end();
      return wasHeld;
    };
    // Only the first release can tell whether the lease was still held.
    let isReleased = false;
    const watch = (releasing: Promise<boolean>) => {
      const isFirst = !isReleased;
      isReleased = true;
      return isFirst ? releasing.then(ended) : releasing;
    };
    Object.assign(this.#lease, {
      release: () => watch(release()),
      complete: (value: unknown) => watch(complete(value)),
      [asyncDispose]: async () => void (await watch(release())),
      detach: () => {
        const ticket = detach();
        this.end();
        return ticket;
      },
    });
  }
}
