/** The steps between a public call and the locker: options become a request and a wait, and grants become a lease. */

import {
  type Done,
  type Grant,
  isDone,
  type LockRequest,
  type Ticket,
  type WaitOptions,
} from '../../src/leasing/locker.ts';
import { prefixed } from '../../src/leasing/prefix.ts';
import { waitBriefly } from '../../src/leasing/runtime.ts';
import { acquireInOrder } from '../../src/leasing/several/acquire-in-order.ts';
import { releaseUnused } from '../../src/leasing/several/all-or-none.ts';
import { onAbort, type Signal } from '../../src/leasing/signal.ts';
import { keyList, orderKeys } from '../../src/protocol/key-list.ts';
import { DEFAULT_WAIT_MS, MAX_KEYS } from '../../src/protocol/limits.ts';
import { hasCode, LockError } from '../../src/protocol/lock-error.ts';
import { parse } from '../../src/protocol/schema.ts';
import { quote } from '../../src/protocol/text.ts';
import type { ClientContext } from './context.ts';
import { LeaseHandle } from './lease-handle.ts';
import { type AcquireOptions, type HoldOptions, type ResumeOptions, tell, termsOf } from './options.ts';

/** The signal may be one of the client's own. */
type CallOptions = Omit<AcquireOptions, 'signal'> &
  Pick<LockRequest, 'fields'> & { signal?: Signal | undefined };

const keysField = keyList(MAX_KEYS);

/** Throws `invalid` if the key or the options can never be served, before any other key is taken or a cache is read. */
export function requestFor(
  { prefix }: ClientContext,
  key: string,
  mode: LockRequest['mode'],
  options: CallOptions,
): LockRequest {
  prefixed(prefix, key);
  const { autoRenew = true } = options;
  return {
    key,
    mode,
    terms: termsOf(options),
    fields: options.fields,
    minScope: options.minScope,
    failsafe: options.failsafe,
    // A grant that the client makes itself has no place in the key's queue, and depends on renewals.
    keepMs: options.onQueued || !autoRenew ? 0 : options.keepMs,
    autoRenew,
  };
}

type Taken<Mode> = Mode extends 'me' ? LeaseHandle : LeaseHandle | Done;

/** `override` is for a caller that keeps the deadline itself. */
export function acquireKey<Mode extends LockRequest['mode']>(
  client: ClientContext,
  key: string,
  mode: Mode,
  options: CallOptions,
  override?: Partial<WaitOptions>,
): Promise<Taken<Mode>> {
  const request = requestFor(client, key, mode, options);
  const keys = [key];
  return runWait(client, keys, options, (wait) =>
    client.locker
      .acquire(request, override ? { ...wait, ...override } : wait)
      .then<LeaseHandle | Done>((outcome) =>
        isDone(outcome) ? outcome : toHandle(client, keys, [outcome], options, wait),
      ),
  ) as Promise<Taken<Mode>>;
}

/** Returns nothing only if the key was found busy, which is what `timeout` means. */
export async function tryAcquireKey(
  client: ClientContext,
  key: string,
  options: CallOptions,
): Promise<LeaseHandle | undefined> {
  // A call that does not wait needs no place in the queue.
  const maxQueue = options.waitMs ? options.maxQueue : undefined;
  try {
    return await acquireKey(client, key, 'me', { ...options, maxQueue });
  } catch (error) {
    if (error === options.signal?.reason) throw error;
    if (hasCode(error, 'timeout')) return undefined;
    if (!hasCode(error, 'queue_full') || maxQueue === undefined) throw error;
    // The cause is either `maxQueue` or an overloaded backend. A try that does not wait tells which.
    return tryAcquireKey(client, key, { ...options, waitMs: 0 });
  }
}

export function acquireKeys(
  client: ClientContext,
  given: unknown,
  options: CallOptions,
): Promise<LeaseHandle> {
  const requests = orderKeys(parse(keysField, given, 'keys'), options).map(({ key, limit, weight, shared }) =>
    requestFor(client, key, 'me', { ...options, limit, weight, shared }),
  );
  const keys = requests.map(({ key }) => key);
  return runWait(client, keys, options, async (wait) =>
    toHandle(client, keys, await acquireInOrder(client.locker, requests, wait, client.host), options, wait),
  );
}

export function resumeKeys(
  client: ClientContext,
  tickets: Ticket[],
  options: ResumeOptions,
): Promise<LeaseHandle> {
  const { locker, prefix } = client;
  if (!tickets.every(({ key }) => key.startsWith(prefix))) {
    throw new LockError('invalid', 'ticket is from a client with another prefix. Use the same one.');
  }
  const keys = tickets.map(({ key }) => key.slice(prefix.length));
  return runWait(client, keys, options, async (wait) => {
    const grants: Grant[] = [];
    try {
      for (const ticket of tickets) grants.push(await locker.resume(ticket, wait));
      wait.signal?.throwIfAborted();
    } catch (error) {
      for (const grant of grants) grant.detach();
      throw error;
    }
    return toHandle(client, keys, grants, options, wait);
  });
}

export function runWait<T>(
  client: ClientContext,
  keys: string[],
  { waitMs = DEFAULT_WAIT_MS, signal: callerSignal, onQueued }: CallOptions,
  run: (wait: WaitOptions) => Promise<T>,
): Promise<T> {
  const { lifetime, host } = client;
  return new Promise<T>((resolve, reject) => {
    const { signal, end } = lifetime.startWait(callerSignal);
    const fail = (error: unknown) => {
      end();
      reject(signal.aborted ? error : explainTimeout(client, keys, error));
    };
    const running = run({
      deadlineMs: host.clock.nowMs() + waitMs,
      outlastOutage: waitMs === Infinity,
      signal,
      onQueued: onQueued && ((position) => tell(onQueued, position)),
    });
    running.then((result) => {
      end();
      resolve(result);
    }, fail);
    // After an abort, each layer waits briefly for its own clean-up. The caller waits that long only once.
    onAbort(signal, (reason) =>
      waitBriefly(
        host,
        lifetime.track(() => running),
      ).then(() => fail(reason)),
    );
  });
}

/** A call that waits for its own caller's lease looks like any other timeout, so the error points that out. */
export function explainTimeout({ lifetime, chain }: ClientContext, keys: string[], error: unknown): unknown {
  if (chain || !hasCode(error, 'timeout')) return error;
  if (!keys.some((key) => error.message.startsWith(`Lock ${quote(key)}`) && lifetime.holds(key)))
    return error;
  return new LockError(
    'timeout',
    `${error.message} This client itself holds the key. If the call is nested, set reentrant, or take several keys at once.`,
  );
}

function toHandle(
  client: ClientContext,
  keys: string[],
  grants: Grant[],
  options: HoldOptions,
  { signal }: WaitOptions,
): LeaseHandle | Promise<never> {
  if (signal?.aborted) return releaseUnused(grants, client.host).then(() => Promise.reject(signal.reason));
  return new LeaseHandle(client, keys, grants, options);
}
