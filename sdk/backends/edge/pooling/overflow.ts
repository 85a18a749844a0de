import { backOffMs, type Cancel, type Runtime } from '../../../../src/leasing/runtime.ts';
import type { ChannelReply } from '../../../../src/leasing/transport.ts';

/** An acquire that waits, as the budget for connections sees it. */
export interface Waiter {
  /** Waits in the key's queue, and calls `onRoom` as it gets a connection. It returns nothing if there is no room. */
  waitOnKey(onRoom?: () => void): Promise<ChannelReply | undefined>;
  /** Asks for the key without waiting. */
  tryKey(): Promise<ChannelReply>;
  /** Tells the call that it waits for a connection. It must call `wake` if it is abandoned. */
  waitingInClient(wake: () => void): void;
}

const POLL_MS = 1000;

/**
 * The calls that would wait on a key, but for which the client's budget has no connection. They wait here instead,
 * in a line for each key. The first in a line is woken when one of its key's connections has room. It is also woken
 * about once a second, to try the key without waiting, so a key that comes free is never stuck behind other keys.
 */
export class Overflow {
  readonly #runtime: Runtime;
  readonly #lines = new Map<string, { wakers: Set<() => void>; cancelPoll?: Cancel }>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** Returns the waiter's final reply, however it comes by one. */
  async wait(key: string, waiter: Waiter): Promise<ChannelReply> {
    const { clock } = this.#runtime;
    let triedAtMs = clock.nowMs();
    let wake = () => {};
    let leave: Cancel | undefined;
    const wakeUp = () => wake();
    const sleep = () => {
      leave ??= this.#join(key, wakeUp);
      return new Promise<void>((resolve) => {
        wake = resolve;
        waiter.waitingInClient(wakeUp);
      });
    };
    try {
      if (this.#lines.has(key)) await sleep();
      for (; ; await sleep()) {
        const reply = await waiter.waitOnKey(() => {
          leave?.();
          leave = undefined;
        });
        if (reply) return reply;
        if (clock.nowMs() - triedAtMs < POLL_MS / 2) continue;
        triedAtMs = clock.nowMs();
        const tried = await waiter.tryKey();
        if (tried.status !== 'timeout') return tried;
      }
    } finally {
      leave?.();
    }
  }

  /** `wake` may be called many times. Its call keeps its place until it uses the function that this returns. */
  #join(key: string, wake: () => void): Cancel {
    const line = this.#lines.get(key) ?? { wakers: new Set() };
    const poll = () => {
      line.cancelPoll = this.#runtime.clock.after(backOffMs(this.#runtime, 0, POLL_MS, POLL_MS), () => {
        poll();
        this.wakeFirst(key);
      });
    };
    if (line.wakers.size === 0) poll();
    line.wakers.add(wake);
    this.#lines.set(key, line);
    return () => {
      const wasFirst = line.wakers.values().next().value === wake;
      if (!line.wakers.delete(wake)) return;
      if (line.wakers.size === 0) {
        line.cancelPoll?.();
        this.#lines.delete(key);
      } else if (wasFirst) this.wakeFirst(key);
    };
  }

  wakeFirst(key: string): void {
    this.#lines.get(key)?.wakers.values().next().value?.();
  }
}
