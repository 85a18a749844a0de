import type { Grant } from './grantor.ts';
import { backOffMs, type Cancel, type Runtime } from './runtime.ts';

/** The one renewal loop. It renews when half the TTL is left, and retries until the lease's own deadline. */
export class KeepAlive {
  readonly #grant: Grant;
  readonly #runtime: Runtime;
  #failures = 0;
  #stopped = false;
  #cancel: Cancel | undefined;

  constructor(grant: Grant, runtime: Runtime) {
    this.#grant = grant;
    this.#runtime = runtime;
  }

  /** To be called whenever the lease was granted or renewed. */
  plan(): void {
    this.#failures = 0;
    this.#renewAfter(this.#leftMs() - this.#grant.ttlMs / 2);
  }

  renewNow(): void {
    if (this.#stopped) return;
    // This renewal may never be answered, so the next does not wait for it.
    this.#renewAfter(this.#leftMs() / 2);
    this.#grant.renew().catch(() => {
      const pauseMs = backOffMs(this.#runtime, this.#failures++, 50, 2000);
      this.#renewAfter(Math.min(pauseMs, this.#leftMs() / 2));
    });
  }

  stop(): void {
    this.#stopped = true;
    this.#cancel?.();
  }

  #leftMs(): number {
    return this.#grant.validUntilMs - this.#runtime.clock.nowMs();
  }

  #renewAfter(ms: number): void {
    this.#cancel?.();
    if (!this.#stopped) this.#cancel = this.#runtime.clock.after(Math.max(10, ms), () => this.renewNow());
  }
}
