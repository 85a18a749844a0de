import { backOffMs, type Cancel } from '../../../src/leasing/runtime.ts';
import type { Unreachable } from '../../../src/leasing/transport.ts';
import type { Endpoint } from './endpoint.ts';
import type { Http } from './http.ts';
import { KeySocket, type SocketOwner, type SocketUser } from './key-socket.ts';

const FIRST_REST_MS = 200;
const LONGEST_REST_MS = 10_000;

/**
 * Opens a socket for each user, as a Worker must. Elsewhere `SocketPool` shares them and keeps to a budget.
 *
 * When a new socket fails, this rests. Until one works again, it opens a single socket after each rest, and the
 * holders stay on HTTP. Waiters go on trying, unless the failure was a slow one.
 */
export class Sockets implements SocketOwner {
  readonly check: Http['check'];
  protected readonly endpoint: Endpoint;
  readonly #http: Http;
  #failures = 0;
  #restUntilMs = -Infinity;
  #socketsHang = false;

  constructor(endpoint: Endpoint, http: Http) {
    this.endpoint = endpoint;
    this.#http = http;
    this.check = http.check;
  }

  /** How long until a holder may have a new socket again. */
  get restMs(): number {
    return this.#restUntilMs - this.endpoint.host.clock.nowMs();
  }

  /** Whether the budget has a socket for this holder. */
  hasRoomFor(_key: string, _user: Pick<SocketUser, 'hasGrace'>): boolean {
    return true;
  }

  /** Returns nothing if no socket can be had now. `isUrgent` is for an acquire that waits or has a grace. */
  attach(key: string, user: SocketUser, isUrgent: boolean): KeySocket | undefined {
    const isResting = this.restMs > 0;
    if (this.#http.pausedBy() || (isResting && (this.#socketsHang || !isUrgent))) return undefined;
    if (this.#failures > 0 && !isResting) this.#rest(this.#failures + 1);
    const socket = new KeySocket(this.endpoint, key, this);
    socket.attach(user);
    return socket;
  }

  /** Counts a wait over HTTP against the budget, until the result is called. It returns nothing if there is no room. */
  reserve(_key: string): Cancel | undefined {
    return () => {};
  }

  tested(failure?: Unreachable): void {
    if (!failure) [this.#failures, this.#restUntilMs, this.#socketsHang] = [0, -Infinity, false];
    else if (failure.kind === 'stalled') {
      this.#socketsHang = true;
      this.#rest(Infinity);
    } else if (this.#failures === 0) this.#rest(1);
  }

  left(socket: KeySocket, _isIdle: boolean): void {
    socket.close();
  }

  #rest(failures: number): void {
    const { host } = this.endpoint;
    this.#failures = failures;
    this.#restUntilMs = host.clock.nowMs() + backOffMs(host, failures - 1, FIRST_REST_MS, LONGEST_REST_MS);
  }
}
