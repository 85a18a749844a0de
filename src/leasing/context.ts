import type { Connector } from './connector.ts';
import type { SocketBudget } from './links/socket-budget.ts';
import type { Liveness } from './liveness.ts';
import type { Scope } from './locker.ts';
import type { Renewer } from './renewer.ts';
import type { Retry, RetryAfter } from './requests/retry.ts';
import type { Window } from './requests/window.ts';
import type { Runtime } from './runtime.ts';

/** What all the keys of one client and one backend have in common. In a Worker, each call has its own. */
export interface BackendContext {
  readonly runtime: Runtime;
  readonly scope: Scope;
  /** How long the backend may fail before it is down. It is 0 where a pause could not help. */
  readonly timeoutMs: number;
  /** The way that always works. Each acquisition has a link of its own on it. */
  readonly connector: Connector;
  /** Present where connections are scarce. It also knows whether there are sockets, which acquisitions share. */
  readonly sockets: SocketBudget | undefined;
  readonly liveness: Liveness;
  readonly retry: Retry;
  readonly retryAfter: RetryAfter;
  readonly renewer: Renewer;
  readonly window: Window | undefined;
  /** Keeps the process alive, and the client open, until `work` ends. */
  finishFirst(work: Promise<unknown>): void;
}
