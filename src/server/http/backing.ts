import type { Clock } from '../../leasing/clock.ts';
import { LockError } from '../../protocol/lock-error.ts';
import type { Failure } from '../../protocol/messages.ts';
import { callBoard } from '../board/board-stub.ts';
import type { BusyKeys, BusyKeysQuery } from '../board/busy-key.ts';
import { keysOfOwner } from '../board/keys-of-owner.ts';
import type { KeyGateway } from '../key/key-gateway.ts';
import { KeyStubs } from '../key/key-stubs.ts';
import { checkPlacement, type KeyNamespace, type Placement, placed } from '../placement.ts';
import type { Rights } from '../token.ts';

/** The variables that decide who may call the service. */
export interface AccessEnv {
  /** The secret. Commas separate several, for rotation. */
  HERDLOCK_TOKEN?: string;
  /** The origins whose pages may call the service. Commas separate them. */
  HERDLOCK_ORIGINS?: string;
}

export interface Env extends AccessEnv, Placement {
  LOCKS: KeyNamespace;
  /** Without it, locks work and busy keys cannot be listed. */
  BOARD?: KeyNamespace;
}

/** What lies behind the router on one host. `E` is what the host passes along with each request. */
export interface Backing<E = AccessEnv> {
  keys(env: E, rights: Rights): KeyGateway;
  busyKeys(env: E, query: BusyKeysQuery, clock: Clock): Promise<BusyKeys | Failure>;
  /** Throws `unavailable` if no lock can be had. */
  checkHealth(env: E): void;
  /** Present on a host that counts for all keys. It returns Prometheus's text format. */
  metrics?(): string;
  /** Present on a host that offers one socket for all keys. */
  openSocketForAll?(env: E, rights: Rights): Response | Failure;
}

/** One Durable Object for each key, and one for the board. */
export const durableObjects: Backing<Env> = {
  keys(env, rights) {
    if (!env.LOCKS)
      throw new LockError('unavailable', 'The service has no LOCKS binding. Bind LockObject as LOCKS.');
    checkPlacement(env.LOCKS, env);
    return new KeyStubs(placed(env.LOCKS, env), rights);
  },
  async busyKeys(env, { prefix, owner }, clock) {
    const busy = await callBoard(env.BOARD && placed(env.BOARD, env), { op: 'list', prefix }, clock);
    if (owner === undefined || busy.status !== 'ok') return busy;
    const keys = new KeyStubs(placed(env.LOCKS, env));
    return keysOfOwner(busy, owner, (key) => keys.call(key, { op: 'status' }));
  },
  checkHealth(env) {
    // A wrong placement refuses every lock, so it fails the check that follows a deploy too.
    if (env?.LOCKS) checkPlacement(env.LOCKS, env);
  },
};
