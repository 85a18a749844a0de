import type { Terms } from '../protocol/messages.ts';
import { Acquisition, type AcquisitionOwner } from './acquisition.ts';
import type { BackendContext } from './context.ts';
import { Routes } from './links/routes.ts';
import type { Done, Grant, LockRequest, WaitOptions } from './locker.ts';
import { takeGrant } from './take-grant.ts';

/** A client's state while it serves its own callers of a key from one lease. */
export interface Keeper {
  /** Whether it has nothing to remember. */
  readonly isStale: boolean;
  acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done>;
  giveBack(): unknown;
}

/** Returns the keeper that can serve this request: the one that the key has, a new one, or none. */
export type KeeperFor = (
  client: AcquisitionOwner,
  request: LockRequest,
  present: Keeper | undefined,
) => Keeper | undefined;

/** Where the clients of the keys in use are kept. */
export interface KeyClients {
  readonly keeperFor: KeeperFor | undefined;
  clientFor(key: string): KeyClient;
  forget(client: KeyClient): void;
}

/** All that one client has to do with one key: its waiters and leases, their requests, and its sockets. */
export class KeyClient implements AcquisitionOwner {
  readonly key: string;
  readonly context: BackendContext;
  readonly routes: Routes | undefined;
  readonly #all: KeyClients;
  readonly #acquisitions = new Set<Acquisition>();
  #keeper: Keeper | undefined;
  #isForgotten = false;

  constructor(key: string, context: BackendContext, all: KeyClients) {
    this.key = key;
    this.context = context;
    this.routes = context.sockets && new Routes(key, context, context.sockets);
    this.#all = all;
  }

  acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    const keeper = request.keepMs ? this.#all.keeperFor?.(this, request, this.#keeper) : undefined;
    if (!keeper) return takeGrant(this, request, wait);
    this.#keeper = keeper;
    return keeper.acquire(request, wait);
  }

  open(id: string, terms?: Terms): Acquisition {
    // A lease that ran out may still be released, long after its key was last in use.
    if (this.#isForgotten) return this.#all.clientFor(this.key).open(id, terms);
    const acquisition = new Acquisition(this, id, terms?.graceMs !== undefined);
    this.#acquisitions.add(acquisition);
    return acquisition;
  }

  closed(acquisition: Acquisition): void {
    this.#acquisitions.delete(acquisition);
    // Where a key may earn a socket of its own, it is remembered for a while.
    if (this.routes && !this.routes.isStateless) this.routes.noteUse();
    else if (this.#acquisitions.size === 0 && !this.#keeper) this.#forget();
  }

  check(isHeartbeat: boolean): boolean {
    let isExpecting = false;
    for (const acquisition of this.#acquisitions) isExpecting = acquisition.check(isHeartbeat) || isExpecting;
    return this.routes?.check(isHeartbeat) || isExpecting;
  }

  /** Lets go of what has been idle for long, and of the whole client once nothing is left. */
  sweep(nowMs: number): void {
    if (this.#keeper?.isStale) this.#keeper = undefined;
    if (this.routes?.sweep(nowMs) && !this.#keeper && this.#acquisitions.size === 0) this.#forget();
  }

  /** Releases the lease that it keeps between its callers, if it has one. */
  giveBack(): void {
    this.#keeper?.giveBack();
  }

  close(): void {
    for (const acquisition of this.#acquisitions) acquisition.close(false);
    this.routes?.close();
  }

  #forget(): void {
    this.#isForgotten = true;
    this.#all.forget(this);
  }
}
