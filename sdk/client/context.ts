import type { Locker } from '../../src/leasing/locker.ts';
import type { Emit } from '../layers/events.ts';
import type { Platform } from '../platform/platform.ts';
import type { Chain } from './chain.ts';
import type { Lifetime } from './lifetime.ts';

/** What the calls and the leases of one client have in common. */
export interface ClientContext {
  /** The outermost layer, which takes keys without their prefix. */
  locker: Locker;
  prefix: string;
  host: Platform;
  lifetime: Lifetime;
  emit: Emit;
  /** Present with `reentrant`. */
  chain: Chain | undefined;
}
