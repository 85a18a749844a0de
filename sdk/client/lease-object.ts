/** The objects that users are given. Their methods are their own, so that a lease can be destructured or spread. */
import type { Scope } from '../../src/leasing/locker.ts';
import { type HasHandle, handleOf } from './handle-of.ts';
import { asyncDispose, type Lease, type MultiLease } from './lease.ts';

/** What a lease's methods call. */
export interface LeaseActions extends ReturnType<HasHandle[typeof handleOf]> {
  /** With `done`, it passes on the value. Only the first release returns true. */
  releaseByUser(done?: { value: unknown }): Promise<boolean>;
  renew(options: unknown): Promise<void>;
  holdFor(stream: unknown): unknown;
  detach(isMulti: boolean): string;
}

/** All leases share this getter. One of its own would make each lease slow to build and slow to collect. */
const lazySignal: PropertyDescriptor = {
  enumerable: true,
  configurable: true,
  get(this: HasHandle) {
    return this[handleOf]().signal();
  },
};

class LeaseMethods {
  declare readonly signal: AbortSignal;
  declare [Symbol.asyncDispose]: () => Promise<void>;
  readonly scope: Scope;
  readonly release: Lease['release'];
  readonly complete: Lease['complete'];
  readonly renew: Lease['renew'];
  readonly holdFor: Lease['holdFor'];
  readonly detach: Lease['detach'];
  declare [handleOf]: () => LeaseActions;

  constructor(handle: LeaseActions, scope: Scope, isMulti: boolean) {
    this.scope = scope;
    this.release = () => handle.releaseByUser();
    this.complete = (value) => handle.releaseByUser({ value });
    this.renew = (options) => handle.renew(options);
    this.holdFor = (stream: unknown) => handle.holdFor(stream) as never;
    this.detach = () => handle.detach(isMulti);
    this[asyncDispose] = async () => void (await handle.releaseByUser());
    this[handleOf] = () => handle;
    Object.defineProperty(this, 'signal', lazySignal);
  }
}

export class KeyLease extends LeaseMethods implements Lease {
  readonly key: string;
  readonly fence: number | null;

  constructor(handle: LeaseActions, scope: Scope, key: string, fence: number | null) {
    super(handle, scope, false);
    this.key = key;
    this.fence = fence;
  }
}

export class KeysLease extends LeaseMethods implements MultiLease {
  readonly keys: readonly string[];
  readonly fenceOf: MultiLease['fenceOf'];

  constructor(handle: LeaseActions, scope: Scope, keys: string[], fenceOf: MultiLease['fenceOf']) {
    super(handle, scope, true);
    this.keys = Object.freeze([...keys]);
    this.fenceOf = fenceOf;
  }
}
