import type { Grant } from '../../src/leasing/locker.ts';
import type { Signal } from '../../src/leasing/signal.ts';

/** A nested call's use of a grant. Only the grant's owner decides how it is renewed and how it ends. */
export function loanOf(grant: Grant, lost: Signal, release: () => Promise<boolean>): Grant {
  const own = {
    isLoan: true,
    stopRenewing() {},
    renew(ttlMs?: number) {
      return grant.renew(ttlMs);
    },
    release,
    get lost() {
      // Reading the grant's signal makes it check its deadline.
      void grant.lost;
      return lost;
    },
  };
  return new Proxy(grant, {
    get(_, name) {
      return Reflect.get(name in own ? own : grant, name);
    },
  });
}
