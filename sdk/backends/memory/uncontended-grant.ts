/**
 * Most locks are released before anyone else has asked about their key. In memory, such a hold needs no id, no link and
 * no step of the rules, so the key is only reserved. As soon as more is needed, by another caller or for a renewal, the
 * acquire is run as of the time of the reservation. From then on this is a lease like any other.
 */
import type { Acquisition } from '../../../src/leasing/acquisition.ts';
import type { BackendClient } from '../../../src/leasing/backend-client.ts';
import type { LockRequest } from '../../../src/leasing/locker.ts';
import { RenewingGrant } from '../../../src/leasing/renewing-grant.ts';
import { newId } from '../../../src/leasing/runtime.ts';
import { messageFor } from '../../../src/leasing/take-grant.ts';
import { DEFAULT_TTL_MS } from '../../../src/protocol/limits.ts';
import type { Held, ReleaseOptions } from '../../../src/protocol/messages.ts';
import type { MemoryLink } from './memory-connector.ts';
import type { MemoryKeys, Reservation } from './memory-keys.ts';

const WAS_HELD = Promise.resolve(true);

export class UncontendedGrant extends RenewingGrant implements Reservation {
  readonly grantedAtMs: number;
  readonly #keys: MemoryKeys;
  readonly #backend: BackendClient;
  readonly #request: LockRequest;
  /** False once the hold has been entered or released. */
  #isReserved = true;

  constructor(
    keys: MemoryKeys,
    backend: BackendClient,
    request: LockRequest,
    held: Held,
    grantedAtMs: number,
  ) {
    super(backend.context(), request.terms, held);
    this.grantedAtMs = grantedAtMs;
    this.#keys = keys;
    this.#backend = backend;
    this.#request = request;
  }

  /** Returns nothing if the key is in use, or if the request would leave something behind after its release. */
  static take(keys: MemoryKeys, backend: BackendClient, request: LockRequest): UncontendedGrant | undefined {
    const { key, mode, terms } = request;
    const { ttlMs = DEFAULT_TTL_MS } = terms;
    if (mode === 'once' || mode === 'rate' || terms.minHoldMs) return undefined;
    const sentAtMs = backend.context().runtime.clock.nowMs();
    return keys.reserve(key, (fence, nowMs) => {
      const held: Held = { status: 'locked', id: '', fence, ttlMs, validForMs: ttlMs };
      return new UncontendedGrant(keys, backend, request, held, nowMs).start(held, sentAtMs);
    });
  }

  override release(options?: ReleaseOptions): Promise<boolean> {
    // If `isHeld` finds that the lease has run out, it uses `acquisition`, and so ends the reservation.
    if (this.isHeld() && this.#isReserved) {
      this.#isReserved = false;
      this.#keys.unreserve(this.#request.key);
      this.endWith(WAS_HELD);
    }
    return super.release(options);
  }

  enter(): void {
    if (!this.#isReserved) return;
    this.#isReserved = false;
    const { key, terms } = this.#request;
    const acquisition = this.#backend.clientFor(key).open(newId(this.context.runtime), terms);
    const link = acquisition.ownLink().wire as MemoryLink;
    const request = messageFor(this.#request, acquisition.id);
    this.attach(acquisition);
    this.#keys.enter(key, this, { type: 'request', from: { socket: link.name, ref: 0 }, request }, link);
  }

  /** Whatever needs the acquisition needs the key to know of the hold. */
  protected override get acquisition(): Acquisition {
    this.enter();
    return super.acquisition;
  }
}
