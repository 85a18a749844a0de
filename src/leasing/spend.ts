import { isFailure, type Spent } from '../protocol/messages.ts';
import type { AcquisitionOwner } from './acquisition.ts';
import { errorOf } from './errors.ts';
import type { Done } from './locker.ts';
import { onlyOnce } from './requests/patience.ts';

/** What a throttle's caller gets: nothing is held, and the estimate can be corrected where it was spent. */
export function spendOf(keyClient: AcquisitionOwner, { id, atMs, cost, perMs }: Spent): Done {
  return {
    done: true,
    value: undefined,
    async settle(actual) {
      const acquisition = keyClient.open(id);
      // A key stores only its latest corrections. It could take a late copy for new, and give the same cost back twice.
      const once = onlyOnce(keyClient.context);
      const { reply } = await acquisition.send({ op: 'settle', id, atMs, cost, perMs, actual }, once).answer;
      acquisition.close(true);
      if (isFailure(reply)) throw errorOf(reply);
    },
  };
}
