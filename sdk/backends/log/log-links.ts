import { Deadlines } from '../../../src/core/deadlines.ts';
import type { Send } from '../../../src/core/turn.ts';
import type { ChannelReply } from '../../../src/leasing/transport.ts';
import type { StoreChannel } from './log-link.ts';
import type { Replica } from './replica.ts';

/** One client's channels to one key, and the deadlines of those that wait. */
export class KeyChannels {
  readonly #bySocket = new Map<string | null, StoreChannel>();
  readonly #waits = new Deadlines<StoreChannel>();

  get isEmpty(): boolean {
    return this.#bySocket.size === 0;
  }

  /** When the first wait runs out, on the store's clock. It is absent if nobody waits. */
  get firstDeadlineMs(): number | undefined {
    return this.#waits.first?.atMs;
  }

  add(channel: StoreChannel): void {
    this.#bySocket.set(channel.socket, channel);
  }

  delete(channel: StoreChannel): void {
    this.#bySocket.delete(channel.socket);
    this.#waits.delete(channel);
  }

  /** Passes a message on, if it is for one of these channels. The key said it after `afterMs`, on the client's clock. */
  deliver(send: Send, replica: Replica, afterMs = -Infinity): void {
    const channel = this.#bySocket.get(send.socket);
    if (!channel) return;
    if (send.message.status === 'locked') channel.grantedAfterMs ??= afterMs;
    // A grant that ends in the lines that bring it should be confirmed before use, and so be found out.
    else if (send.message.status === 'lost') channel.grantedAfterMs = -Infinity;
    channel.receive(send);
    this.#timeWait(channel, replica);
  }

  catchUp(replica: Replica): void {
    for (const channel of [...this.#bySocket.values()]) {
      channel.catchUp(replica);
      this.#timeWait(channel, replica);
    }
  }

  /** Answers every wait. A call that goes on sends its acquire again, and so keeps its place. */
  failWaits(message: ChannelReply): void {
    for (let wait = this.#waits.first; wait; wait = this.#waits.first) {
      this.#waits.delete(wait.item);
      wait.item.receive({ ref: wait.item.waitRef, message });
    }
  }

  #timeWait(channel: StoreChannel, { state }: Replica): void {
    const waiter = channel.waitRef === undefined ? undefined : state.queue.get(channel.id);
    if (waiter) this.#waits.set(channel, waiter.deadlineMs);
    else this.#waits.delete(channel);
  }
}
