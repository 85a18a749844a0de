import { BackendClient } from '../../../src/leasing/backend-client.ts';
import type { Locker, Scope } from '../../../src/leasing/locker.ts';
import type { Runtime } from '../../../src/leasing/runtime.ts';
import { milliseconds, text } from '../../../src/protocol/fields.ts';
import { LockError } from '../../../src/protocol/lock-error.ts';
import { optional } from '../../../src/protocol/schema.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { ignore } from './driver.ts';
import { listLogs } from './list.ts';
import { Session } from './session.ts';
import type { Store } from './store.ts';

export interface StoreOptions {
  /** How long the database may fail or say nothing before it counts as unreachable. Default 2,000. */
  timeoutMs?: number;
  /** What identifies this server in `failover` and `quorum`. Default: its `url`, less the login and the query. */
  name?: string;
}

export const storeFields = { timeoutMs: optional(milliseconds(1)), name: optional(text(1, 1024)) };

const DEFAULT_TIMEOUT_MS = 2000;
/** They share a few connections, so a renewal may have to wait behind this many acquires. */
const MAX_UNANSWERED = 256;
/** A driver drops a connection that has been silent for this long after the engine has given up on it. */
const DRIVER_MARGIN_MS = 1000;

export interface StoreKind {
  /** The product's name, for messages. */
  product: string;
  /** The server's address, with no secret in it, if it is known. */
  address: string | undefined;
  scope: Scope;
  /** Whether the user gave a pool or a client, rather than a URL. */
  isBorrowed: boolean;
  /** Makes a store for one client, and does no I/O. The driver should drop a connection that is silent for `giveUpMs`. */
  open(giveUpMs: number, runtime: Runtime, report: (error: LockError) => void): Store;
  wrap?(locker: Locker): Locker;
}

export function storeBackend(kind: StoreKind, options: StoreOptions): Backend {
  const { timeoutMs = DEFAULT_TIMEOUT_MS, name = kind.address } = options;
  const giveUpMs = 2 * timeoutMs + DRIVER_MARGIN_MS;
  const label = kind.address ?? name ?? kind.product;
  const destination = (runtime: Runtime, report: (error: LockError) => void) => ({
    open: () => kind.open(giveUpMs, runtime, report),
    isBorrowed: kind.isBorrowed,
    label,
    timeoutMs,
  });
  return defineBackend({
    name,
    list: (host) => listLogs(destination(host, ignore), host.clock),
    connect(host, emit) {
      if (!host.sharesIo) {
        throw new LockError(
          'invalid',
          `Locks in ${kind.product} need connections that outlive a request, which a Worker cannot have. Use edge().`,
        );
      }
      const report = (error: LockError) => emit?.({ type: 'degraded', error });
      const session = new Session(destination(host, report), host);
      const locker = new BackendClient(
        {
          scope: kind.scope,
          connector: session,
          remote: { name: label, timeoutMs, maxUnanswered: () => MAX_UNANSWERED },
        },
        host,
      );
      return kind.wrap?.(locker) ?? locker;
    },
  });
}
