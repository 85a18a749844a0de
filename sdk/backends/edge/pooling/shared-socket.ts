import type { Unreachable } from '../../../../src/leasing/transport.ts';
import { MAX_IDS_PER_SOCKET } from '../../../../src/protocol/limits.ts';
import type { readMessage } from '../../../../src/protocol/replies.ts';
import type { Endpoint } from '../endpoint.ts';
import { KeySocket, type SocketOwner, type SocketUser } from '../key-socket.ts';
import { stalled } from '../silence.ts';

interface Pool extends SocketOwner {
  /** A user has left. `isIdle` means that it was the last, and that the socket could take another. */
  left(socket: SharedSocket, isIdle: boolean): void;
  closed(socket: SharedSocket): void;
}

/** A socket that carries several acquisitions, and outlives them. */
export class SharedSocket extends KeySocket {
  readonly key: string;
  readonly #endpoint: Endpoint;
  /** Absent once the socket is closed. */
  #pool: Pool | undefined;
  #isRetired = false;
  #heardAtMs = 0;
  #awaitingPong: ((isAlive: boolean) => void)[] = [];

  constructor(endpoint: Endpoint, key: string, pool: Pool, user: SocketUser) {
    super(endpoint, key, pool, user);
    this.key = key;
    this.#endpoint = endpoint;
    this.#pool = pool;
  }

  get hasRoom(): boolean {
    return this.isUsable && !this.#isRetired && this.users.size < MAX_IDS_PER_SOCKET;
  }

  /** Whether closing it would cost its users nothing but prompt news of a forced release. */
  get isSpare(): boolean {
    return this.hasAnswered && this.pending.size === 0 && !this.hasGrace();
  }

  /** Whether it has been quiet for so long that it may be half open. */
  get mayBeDead(): boolean {
    const { host, timeoutMs } = this.#endpoint;
    return this.hasAnswered && host.clock.nowMs() - this.#heardAtMs > timeoutMs;
  }

  attach(user: SocketUser): void {
    this.users.add(user);
  }

  /** Returns whether it answers a ping promptly. If not, it has failed, which is quick to find and is no outage. */
  isAlive(): Promise<boolean> {
    const { host, timeoutMs, url } = this.#endpoint;
    return new Promise<boolean>((resolve) => {
      this.#awaitingPong.push(resolve);
      this.ping();
    }).finally(host.clock.after(timeoutMs / 4, () => this.fail(stalled(url))));
  }

  /** Unless the user's acquisition is settled, the key may still count it against the socket, which then takes no new users. */
  override detach(user: SocketUser, settled: boolean): void {
    if (!this.users.delete(user)) return;
    this.#isRetired ||= !settled;
    if (this.users.size === 0 && !this.hasRoom) this.close();
    else this.#pool?.left(this, this.users.size === 0);
  }

  override close(failure?: Unreachable): void {
    this.#pool?.closed(this);
    this.#pool = undefined;
    super.close(failure);
  }

  protected override fail(failure: Unreachable): void {
    for (const resolve of this.#awaitingPong.splice(0)) resolve(false);
    super.fail(failure);
  }

  protected override dispatch(message: ReturnType<typeof readMessage>): void {
    this.#heardAtMs = this.#endpoint.host.clock.nowMs();
    // Its token has expired or its secret is gone, so it will refuse everything from now on.
    this.#isRetired ||= message?.status === 'unauthorized';
    if (!message) for (const resolve of this.#awaitingPong.splice(0)) resolve(true);
    super.dispatch(message);
  }
}
