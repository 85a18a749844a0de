import type { Send } from '../../../src/core/moves.ts';
import type { Command } from '../../../src/core/step.ts';
import type { Clock } from '../../../src/leasing/clock.ts';
import { unreachable } from '../../../src/leasing/connector.ts';
import { DEFAULT_WAIT_MS, MAX_SILENCE_MS } from '../../../src/protocol/limits.ts';
import { type Failure, isAcquire } from '../../../src/protocol/messages.ts';
import type { KeyCommand } from './store.ts';

/** How long a request waits for a busy database. An acquire waits for its `waitMs`, if that is longer. */
export const PATIENCE_MS = 2000;

interface QueuedCommand extends KeyCommand {
  sinceMs: number;
  isAnswered: boolean;
}

/** The commands that wait for the next write. */
export class SqliteOutbox {
  readonly #clock: Clock;
  #entries: QueuedCommand[] = [];

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isEmpty(): boolean {
    return this.#entries.length === 0;
  }

  add(key: string, command: Command): void {
    this.#entries.push({ key, command, sinceMs: this.#clock.nowMs(), isAnswered: false });
  }

  clear(): void {
    this.#entries = [];
  }

  /** Time spent here counts against a wait. */
  batch(): KeyCommand[] {
    const nowMs = this.#clock.nowMs();
    return this.#entries.map(({ key, command, sinceMs }) => {
      if (command.type !== 'request' || !isAcquire(command.request)) return { key, command };
      const waitMs = Math.max(0, (command.request.waitMs ?? DEFAULT_WAIT_MS) - Math.floor(nowMs - sinceMs));
      return { key, command: { ...command, request: { ...command.request, waitMs } } };
    });
  }

  /** Gives the replies to those that have waited long enough for the database called `name`. */
  giveUpOnBusy(name: string): Send[] {
    const message = `${name} stayed in another transaction for too long. End that transaction sooner.`;
    return this.#giveUp((command, waitedMs) => {
      if (waitedMs < PATIENCE_MS) return undefined;
      const request = command.type === 'request' ? command.request : undefined;
      // The key may be free, so this is no `timeout`. Whoever is writing may hold it, so it is no outage either.
      const overloaded = { status: 'queue_full', message } as const;
      if (request && isAcquire(request))
        return waitedMs < (request.waitMs ?? DEFAULT_WAIT_MS) ? undefined : overloaded;
      // An acquire may end in a renewal, which must not send it to a fallback.
      return request?.op === 'renew' ? overloaded : unreachable(message);
    });
  }

  giveUpOnAll(failure: Failure): Send[] {
    return this.#giveUp(() => failure);
  }

  /** A command that only frees something stays for a while after its reply, since it helps even when late. */
  #giveUp(verdict: (command: Command, waitedMs: number) => Failure | undefined): Send[] {
    const nowMs = this.#clock.nowMs();
    const replies: Send[] = [];
    this.#entries = this.#entries.filter((entry) => {
      const { command, sinceMs, isAnswered } = entry;
      const message = verdict(command, nowMs - sinceMs);
      if (!message) return true;
      if (command.type === 'request' && !isAnswered) replies.push({ ...command.from, message });
      entry.isAnswered = true;
      const frees = command.type !== 'request' || command.request.op === 'release';
      return frees && message.status !== 'invalid' && nowMs - sinceMs < MAX_SILENCE_MS;
    });
    return replies;
  }
}
