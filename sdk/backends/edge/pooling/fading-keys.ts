import type { Cancel, Clock } from '../../../../src/leasing/runtime.ts';
import { RecentKeys } from '../recent-keys.ts';

/** `RecentKeys` forgets only while it is used. This one has a timer too, so that an idle client keeps no keys. */
export class FadingKeys {
  readonly #clock: Clock;
  readonly #keepMs: number;
  #keys: RecentKeys | undefined;
  #wasTouched = false;
  #cancel: Cancel | undefined;

  constructor(clock: Clock, keepMs: number) {
    this.#clock = clock;
    this.#keepMs = keepMs;
  }

  lastAtMs(key: string): number {
    return this.#keys?.lastAtMs(key) ?? -Infinity;
  }

  touch(key: string): void {
    if (!this.#keys) this.#forgetOnceIdle();
    this.#keys ??= new RecentKeys(this.#clock, this.#keepMs);
    this.#keys.touch(key);
    this.#wasTouched = true;
  }

  stop(): void {
    this.#cancel?.();
  }

  #forgetOnceIdle(): void {
    this.#wasTouched = false;
    this.#cancel = this.#clock.after(this.#keepMs, () => {
      if (this.#wasTouched) this.#forgetOnceIdle();
      else this.#keys = undefined;
    });
  }
}
