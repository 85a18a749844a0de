import type { Send } from '../../../src/core/moves.ts';
import type { LinkEvents } from '../../../src/leasing/connector.ts';
import { isAcquire, isHeld, type KeyRequest, type Ref, type Reply } from '../../../src/protocol/messages.ts';
import { LocalLink } from '../local-link.ts';
import type { Replica } from './replica.ts';

export interface LogLinkOwner {
  submit(link: LogLink, ref: number, request: KeyRequest): void;
  ping(link: LogLink): void;
  /** `mustTell` means that the log may still show the link as holding or waiting. */
  remove(link: LogLink, mustTell: boolean): void;
}

/** One acquisition's way to a log. The rules know it as a socket. */
export class LogLink extends LocalLink {
  readonly number: number;
  readonly socket: string;
  /** The acquisition's id, once it has sent a request. */
  id = '';
  /** The acquire that has a place in the queue. */
  waitRef: Ref | undefined;
  holds = false;
  isClosed = false;
  grantedAfterMs: number | undefined;
  readonly #owner: LogLinkOwner;
  #acquireRef: Ref | undefined;

  constructor(owner: LogLinkOwner, events: LinkEvents, number: number, socket: string) {
    super(events);
    this.#owner = owner;
    this.number = number;
    this.socket = socket;
  }

  close(isSettled: boolean): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.#owner.remove(this, !isSettled && this.id !== '');
  }

  ping(): void {
    this.#owner.ping(this);
  }

  pong(): void {
    this.events.onPong();
  }

  override receive(send: Pick<Send, 'ref' | 'message'>): void {
    const { ref, message } = send;
    if (message.status === 'queued') {
      if (ref === this.#acquireRef) this.waitRef = ref;
    } else if (message.status === 'lost') this.holds = false;
    else {
      if (ref === this.#acquireRef) this.#acquireRef = undefined;
      if (ref === this.waitRef) this.waitRef = undefined;
      this.holds ||= isHeld(message);
    }
    super.receive(send);
  }

  /**
   * Works out from the state what this link has missed. That is needed after entries that the client never
   * saw, because a snapshot replaced them or the store lost them, and after it was taken for dead.
   */
  catchUp(replica: Replica): void {
    const { holders, endedIds } = replica.state;
    const { id, waitRef } = this;
    const holder = holders.get(id);
    if (waitRef !== undefined) {
      if (!replica.state.findWaiter(id)) this.receive({ ref: waitRef, message: this.#endOfWait(replica) });
    } else if (this.holds && (!holder || holder.ended)) {
      const reason = endedIds.get(id) === 'forced' ? 'forced' : 'expired';
      this.receive({ message: { status: 'lost', id, reason } });
    } else if (this.holds && holder?.socket === null) this.events.onClose();
  }

  protected submit(request: KeyRequest, ref: number): void {
    if ('id' in request) this.id = request.id;
    if (isAcquire(request)) this.#acquireRef = ref;
    this.#owner.submit(this, ref, request);
  }

  #endOfWait({ state, completions }: Replica): Reply {
    const holder = state.holders.get(this.id);
    // A grant that is valid for no time is renewed before it is used.
    if (holder && !holder.ended) {
      const { id, fence, ttlMs } = holder;
      const once = state.records?.once;
      return {
        status: 'locked',
        id,
        fence,
        ttlMs,
        validForMs: 0,
        ...(once?.id === id && { attempt: once.attempts }),
      };
    }
    const completion = completions.find(({ sockets }) => sockets.includes(this.socket));
    if (completion) return { status: 'done', value: completion.value };
    // A call that has time left joins the queue again.
    return { status: 'timeout', message: 'The wait ended while this client was out of touch. Try again.' };
  }
}
