import { key as keyField } from '../src/core/fields.ts';
import { keyList, orderKeys } from '../src/core/key-list.ts';
import { DEFAULT_WAIT_MS, MAX_KEYS } from '../src/core/limits.ts';
import { aboutKey, LockError } from '../src/core/lock-error.ts';
import { parse } from '../src/core/schema.ts';
import { acquireInOrder, giveBack, type Step } from '../src/leasing/acquire-in-order.ts';
import {
  type Ask,
  type Done,
  type Grant,
  grantOf,
  isDone,
  type Ticket,
  type Wait,
} from '../src/leasing/grantor.ts';
import { briefly, onAbort } from '../src/leasing/runtime.ts';
import type { Activity } from './activity.ts';
import type { FallbackChain } from './backends/fallback.ts';
import type { Emit } from './events.ts';
import { Hold, type HoldHooks } from './hold.ts';
import { type AcquireOptions, type ResumeOptions, tell, termsOf } from './options.ts';
import type { Platform } from './platform/platform.ts';

const keysField = keyList(MAX_KEYS);

interface TakerParts {
  platform: Platform;
  chain: FallbackChain;
  activity: Activity;
  prefix: string;
  emit: Emit;
}

/** Turns a user's keys and checked options into holds. Above it keys have no prefix; below it they do. */
export class Taker {
  readonly #parts: TakerParts;
  readonly #hooks: HoldHooks;

  constructor(parts: TakerParts) {
    this.#parts = parts;
    this.#hooks = {
      lost: (key, error) => parts.emit({ type: 'lost', key, error }),
      ended: (hold) => parts.activity.removeHold(hold),
    };
  }

  wireKey(key: unknown): string {
    const { prefix } = this.#parts;
    const own = parse(keyField, key, 'key');
    return prefix === '' ? own : parse(keyField, prefix + own, 'key, with the prefix,');
  }

  /** `override` is for a caller that keeps its own deadline. */
  one(
    key: string,
    mode: Ask['mode'],
    options: AcquireOptions,
    override?: Partial<Wait>,
  ): Promise<Hold | Done> {
    const step = this.#step(key, mode, options);
    return this.#waiting(options, async (wait) => {
      const outcome = await step({ ...wait, ...override });
      return isDone(outcome) ? outcome : this.#hold([key], [outcome], options, wait);
    });
  }

  all(keys: unknown, options: AcquireOptions): Promise<Hold> {
    const ordered = orderKeys(parse(keysField, keys, 'keys'), options);
    const steps = ordered.map(({ key, limit, weight, shared }): Step => {
      const step = this.#step(key, 'me', { ...options, limit, weight, shared });
      return async (wait) => grantOf(await step(wait));
    });
    const names = ordered.map(({ key }) => key);
    return this.#waiting(options, async (wait) =>
      this.#hold(names, await acquireInOrder(steps, wait, this.#parts.platform), options, wait),
    );
  }

  resume(tickets: Ticket[], options: ResumeOptions): Promise<Hold> {
    const { chain, prefix } = this.#parts;
    if (!tickets.every(({ key }) => key.startsWith(prefix))) {
      throw new LockError(
        'invalid',
        'ticket is from a client with another prefix. Resume it with the same one.',
      );
    }
    const keys = tickets.map(({ key }) => key.slice(prefix.length));
    return this.#waiting(options, async (wait) => {
      const grants: Grant[] = [];
      try {
        for (const ticket of tickets) grants.push(await chain.resume(ticket, wait));
        wait.signal?.throwIfAborted();
      } catch (error) {
        for (const grant of grants) grant.detach();
        throw aboutKey(keys[grants.length] ?? '', error, wait.signal);
      }
      return this.#hold(keys, grants, options, wait);
    });
  }

  #step(key: string, mode: Ask['mode'], options: AcquireOptions): (wait: Wait) => Promise<Grant | Done> {
    const ask = { key: this.wireKey(key), mode, terms: termsOf(options), minScope: options.minScope };
    return (wait) =>
      this.#parts.chain.acquire(ask, wait, options.failsafe ?? 'deny').catch((error) => {
        throw aboutKey(key, error, wait.signal);
      });
  }

  #waiting<T>(options: AcquireOptions, run: (wait: Wait) => Promise<T>): Promise<T> {
    const { activity, platform } = this.#parts;
    const { waitMs = DEFAULT_WAIT_MS } = options;
    return activity.wait(options.signal, (signal) => {
      const wait: Wait = {
        deadlineMs: platform.clock.nowMs() + waitMs,
        outlastOutage: waitMs === Infinity,
        signal,
        onQueued: (position) => position !== undefined && tell(options.onQueued, position),
      };
      const running = activity.track(() => run(wait));
      // Each layer waits a little for its own clean-up. An abort waits that long once, for all of them.
      return new Promise<T>((resolve, reject) => {
        running.then(resolve, reject);
        onAbort(signal, (reason) => briefly(platform, running).then(() => reject(reason)));
      });
    });
  }

  async #hold(keys: string[], grants: Grant[], options: ResumeOptions, { signal }: Wait): Promise<Hold> {
    const { activity, platform } = this.#parts;
    if (signal?.aborted) {
      await giveBack(grants, platform);
      throw signal.reason;
    }
    const hold = new Hold(
      new Map(keys.map((key, at) => [key, grants[at] as Grant])),
      options,
      platform,
      this.#hooks,
    );
    activity.addHold(hold);
    return hold;
  }
}
