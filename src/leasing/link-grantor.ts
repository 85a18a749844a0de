import { LockError } from '../core/lock-error.ts';
import type { Held, KeyReport, KeyRequest } from '../core/messages.ts';
import { type Answer, errorOf, MAX_SPOILED, sendTwice, waitForTurn } from './exchange.ts';
import type { Ask, Done, Grant, Grantor, Scope, Ticket, Wait } from './grantor.ts';
import { isUnreachable, type Line, type LineReply, type Link } from './link.ts';
import { type GrantContext, isHeld, LinkGrant, validUntil } from './link-grant.ts';
import { briefly, newId, onAbort, type Runtime } from './runtime.ts';

/** Grants that ran out on their way to the caller are asked for again, at least this often in all. */
const MIN_ASKS = 3;

/** Turns a link's requests and replies into grants. It owns ids, sending again, and giving back. */
export class LinkGrantor implements Grantor, GrantContext {
  readonly scope: Scope;
  readonly runtime: Runtime;
  closed = false;
  readonly #link: Link;
  readonly #cancellations = new Set<Promise<void>>();

  constructor(link: Link, scope: Scope, runtime: Runtime) {
    this.#link = link;
    this.scope = scope;
    this.runtime = runtime;
  }

  async acquire(ask: Ask, wait: Wait): Promise<Grant | Done> {
    for (let asks = 1; ; asks++) {
      wait.signal?.throwIfAborted();
      const outcome = await this.#askOnce(ask, wait);
      if (outcome) return outcome;
      if (asks >= (this.runtime.clock.nowMs() >= wait.deadlineMs ? MIN_ASKS : MAX_SPOILED)) {
        throw new LockError(
          'timeout',
          'Each grant ran out before it arrived. Raise ttlMs above the round trip.',
        );
      }
      // Asking again is waiting too, to a caller that keeps its own deadline.
      wait.onQueued?.();
    }
  }

  async resume(ticket: Ticket, signal?: AbortSignal): Promise<Grant> {
    const line = this.openLine(ticket.key, ticket.id);
    const { reply, sentAtMs } = await this.#renew(line, ticket.id, signal).catch((reason) => {
      line.close(false);
      throw reason;
    });
    if (isHeld(reply) && reply.fence === ticket.fence)
      return new LinkGrant(this, ticket, line, reply, sentAtMs);
    line.close(reply.status === 'not_held');
    throw isHeld(reply) ? new LockError('lease_lost', 'The lease ended. Acquire again.') : errorOf(reply);
  }

  async inspect(key: string): Promise<KeyReport> {
    const reply = await this.#call(key, { op: 'status' });
    if (reply.status !== 'ok') throw errorOf(reply);
    return { holders: reply.holders, waiting: reply.waiting, waiters: reply.waiters };
  }

  async forceRelease(key: string, fence?: number): Promise<number> {
    const reply = await this.#call(key, { op: 'force-release', fence });
    if (reply.status !== 'released') throw errorOf(reply);
    return reply.count ?? 0;
  }

  probe(): Promise<boolean> {
    return this.#link.probe();
  }

  async close(): Promise<void> {
    await Promise.all(this.#cancellations);
    this.closed = true;
    await this.#link.close();
  }

  openLine(key: string, id?: string): Line {
    return this.#link.open(key, id);
  }

  /** Gives nothing if the lease was over before it could be used. */
  async #askOnce({ key, mode, terms }: Ask, wait: Wait): Promise<Grant | Done | undefined> {
    const id = newId(this.runtime);
    const line = this.openLine(key, id);
    let answer: Answer;
    try {
      answer = await waitForTurn(
        this.#link,
        line,
        { op: `acquire-for-${mode}`, id, ...terms },
        wait,
        this.runtime,
      );
      if (isHeld(answer.reply) && this.#leftMs(answer.sentAtMs, answer.reply) < answer.reply.ttlMs / 2) {
        // After a long wait, the grant proves little time. A renewal gives the caller its whole TTL.
        answer = await this.#renew(line, id, wait.signal);
      }
      wait.signal?.throwIfAborted();
    } catch (reason) {
      await briefly(this.runtime, this.#cancel(line, id));
      throw reason;
    }

    const { reply, sentAtMs, inDoubt } = answer;
    if (isHeld(reply) && this.#leftMs(sentAtMs, reply) > 0) {
      return new LinkGrant(this, { key, id, fence: reply.fence, terms }, line, reply, sentAtMs);
    }
    if (isUnreachable(reply)) this.runtime.stayFor(this.#cancel(line, id));
    else if (inDoubt || isHeld(reply)) await briefly(this.runtime, this.#cancel(line, id));
    else line.close(true);

    if (reply.status === 'done') return { done: true, value: reply.value };
    if (isHeld(reply) || reply.status === 'not_held') return undefined;
    throw errorOf(reply);
  }

  /** Rejects only with the signal's reason. */
  #renew(line: Line, id: string, signal: AbortSignal | undefined): Promise<Answer> {
    return new Promise((resolve, reject) => {
      const unlisten = onAbort(signal, reject);
      void sendTwice(line, { op: 'renew', id }, this.runtime).then((answer) => {
        unlisten();
        resolve({ ...answer, inDoubt: true });
      });
    });
  }

  #leftMs(sentAtMs: number, held: Held): number {
    return validUntil(sentAtMs, held) - this.runtime.clock.nowMs();
  }

  /** Ends an id that nobody will use, whether it waits, was granted this instant, or is still on its way. */
  #cancel(line: Line, id: string): Promise<void> {
    const cancellation = sendTwice(line, { op: 'release', id, unused: true }, this.runtime).then(
      ({ reply }) => {
        line.close(!isUnreachable(reply));
        this.#cancellations.delete(cancellation);
      },
    );
    this.#cancellations.add(cancellation);
    return cancellation;
  }

  async #call(key: string, request: KeyRequest): Promise<LineReply> {
    const line = this.openLine(key);
    // A second forced release could hit the next holder, so it is never sent again.
    const repeatable = request.op === 'status';
    const reply = repeatable
      ? (await sendTwice(line, request, this.runtime)).reply
      : await line.send(request);
    line.close(true);
    return reply;
  }
}
