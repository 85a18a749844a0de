import { backOffMs } from '../../../src/leasing/runtime.ts';
import type { Unreachable } from '../../../src/leasing/transport.ts';
import type { Endpoint } from './endpoint.ts';
import type { Http } from './http.ts';
import { KeySocket, type SocketOwner, type SocketUser } from './key-socket.ts';

/**
 * Opens a socket for each user, as a Worker must. Elsewhere `SocketPool` shares them and keeps to a budget.
 *
 * When a new socket fails, this rests. Until one works again, it opens a single socket after each rest, and the
 * holders stay on HTTP. Waiters go on trying, unless the failure was a slow one.
 */
export class Sockets implements SocketOwner {
  readonly http: Http;
  protected readonly endpoint: Endpoint;
  #failures = 0;
  #restUntilMs = -Infinity;
  #socketsHang = false;

  constructor(endpoint: Endpoint, http: Http) {
    this.endpoint = endpoint;
    this.http = http;
  }

  /** How long until a holder may have a new socket again. */
  get restMs(): number {
    return this.#restUntilMs - this.endpoint.host.clock.nowMs();
  }

  /** Returns nothing if no socket can be had now. `isUrgent` is for an acquire that waits or has a grace. */
  attach(key: string, user: SocketUser, isUrgent: boolean): KeySocket | undefined {
    const isResting = this.restMs > 0;
    if (this.http.pausedBy() || (isResting && (this.#socketsHang || !isUrgent))) return undefined;
    if (this.#failures > 0 && !isResting) this.#rest(this.#failures + 1);
    return this.open(key, user);
  }

  tested(failure?: Unreachable): void {
    if (!failure) {
      this.#failures = 0;
      this.#restUntilMs = -Infinity;
      this.#socketsHang = false;
    } else if (failure.kind === 'stalled') {
      this.#socketsHang = true;
      this.#rest(Infinity);
    } else if (this.#failures === 0) this.#rest(1);
  }

  protected open(key: string, user: SocketUser): KeySocket {
    return new KeySocket(this.endpoint, key, this, user);
  }

  #rest(failures: number): void {
    const FIRST_REST_MS = 200;
    const LONGEST_REST_MS = 10_000;

    const { host } = this.endpoint;
    this.#failures = failures;
    this.#restUntilMs = host.clock.nowMs() + backOffMs(host, failures - 1, FIRST_REST_MS, LONGEST_REST_MS);
  }
}
