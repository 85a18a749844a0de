import { hasCode, LockError } from '../core/lock-error.ts';
import type { Ending, Json, KeyReport, Terms } from '../core/messages.ts';

/** From narrowest to widest. */
export const SCOPES = ['none', 'process', 'host', 'shard', 'global'] as const;

/** Whom a lease excludes. */
export type Scope = (typeof SCOPES)[number];

export function covers(scope: Scope, minScope: Scope = 'none'): boolean {
  return SCOPES.indexOf(scope) >= SCOPES.indexOf(minScope);
}

export function narrowest(scopes: Scope[]): Scope {
  return scopes.reduce((a, b) => (covers(a, b) ? b : a));
}

export interface Wait {
  /** On the runtime's monotonic clock. One that has passed still allows a try that does not wait. */
  deadlineMs: number;
  signal?: AbortSignal;
  /** Called each time the request is known to be waiting, with its position if that is known too. */
  onQueued?: (position?: number) => void;
  /** Whether an outage is waited out. */
  outlastOutage?: boolean;
}

/** Whether a wait failed because a backend cannot be reached. An abort never counts, whatever its reason. */
export function isOutage(error: unknown, { signal }: Wait): error is LockError {
  return hasCode(error, 'unavailable') && !signal?.aborted;
}

export interface Ask {
  key: string;
  mode: 'me' | 'any';
  terms: Terms;
  minScope?: Scope;
}

/** What it takes to pick a lease up elsewhere. */
export interface Ticket {
  key: string;
  id: string;
  fence: number;
  terms: Terms;
}

/** A lease as the layers below the public API see it. It renews itself until it is told to stop. */
export interface Grant {
  readonly scope: Scope;
  readonly fence: number | null;
  readonly ttlMs: number;
  readonly validUntilMs: number;
  /** Aborts with a `lease_lost` error, whose `cause` is `'forced'` after a forced release. */
  readonly lost: AbortSignal;
  /** Rejects with `lease_lost`, or with whatever kept the renewal from being confirmed. */
  renew(ttlMs?: number): Promise<void>;
  /** `afterLoss`: because a lease that this is a part of was lost, and not at its holder's wish. */
  stopRenewing(afterLoss?: boolean): void;
  /** Gives whether it was still held. Never rejects. */
  release(ending?: Ending): Promise<boolean>;
  /** Lets go without releasing. */
  detach(): Ticket[];
}

export interface Done {
  done: true;
  value: Json | undefined;
}

export function isDone(outcome: object): outcome is Done {
  return 'done' in outcome;
}

/** For the outcome of a request for me, which never ends in `done`. */
export function grantOf(outcome: Grant | Done): Grant {
  if (isDone(outcome)) throw new LockError('unavailable', 'Got "done" in reply to a request for me.');
  return outcome;
}

/** One client's use of a backend. Its calls fail with `LockError`s, whose messages leave the key out. */
export interface Grantor {
  /** The widest scope that its grants can have. */
  readonly scope: Scope;
  /** Throws `invalid` for terms that it can never serve, reachable or not. */
  checkTerms?(terms: Terms): void;
  /** Holds nothing after it rejects. */
  acquire(ask: Ask, wait: Wait): Promise<Grant | Done>;
  resume(ticket: Ticket, signal?: AbortSignal): Promise<Grant>;
  inspect(key: string): Promise<KeyReport>;
  forceRelease(key: string, fence?: number): Promise<number>;
  /** Whether it answers. Never rejects. */
  probe(): Promise<boolean>;
  close(): Promise<void>;
}
