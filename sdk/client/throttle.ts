import { isDone } from '../../src/leasing/locker.ts';
import { amount, checkCost, rateFields } from '../../src/protocol/fields.ts';
import { aboutKey, hasCode, type LockError } from '../../src/protocol/lock-error.ts';
import type { RateTerms } from '../../src/protocol/messages.ts';
import { type Field, parse, record } from '../../src/protocol/schema.ts';
import { requestFor, runWait } from './acquire.ts';
import type { ClientContext } from './context.ts';
import { type AcquireOptions, waitFields } from './options.ts';

export type ThrottleOptions = RateTerms & Pick<AcquireOptions, keyof typeof waitFields>;

/** A cost that has been spent. */
export interface Spend {
  /**
   * Corrects the cost to what it really was, up or down. Only the first call counts. If the backend cannot be
   * reached, the estimate stands, and there is a `degraded` event.
   */
  settle(actual: number): Promise<void>;
}

export const throttleOptions: Field<ThrottleOptions> = record({ ...rateFields, ...waitFields });

export async function throttle(client: ClientContext, key: string, options: ThrottleOptions): Promise<Spend> {
  const { rate, perMs, cost = 1, maxQueue, owner, headStartMs, minScope, failsafe, signal } = options;
  checkCost(options);
  // The client's defaults for a lease, such as `ttlMs`, are left behind.
  const request = requestFor(client, key, 'rate', {
    ...{ maxQueue, owner, headStartMs, minScope, failsafe },
    fields: { rate, perMs, cost },
  });
  const outcome = await runWait(client, [], options, (wait) => client.locker.acquire(request, wait)).catch(
    (error) => {
      // A wait that this client ended itself has no estimate from the key.
      const lacksHint = hasCode(error, 'timeout') && !error.retryAfterMs && error !== signal?.reason;
      throw lacksHint ? Object.assign(error, { retryAfterMs: perMs }) : error;
    },
  );
  // The failsafe's grant has spent nothing, so it has nothing to correct.
  const correct = isDone(outcome) ? outcome.settle : undefined;
  let settling: Promise<void> | undefined;
  return {
    async settle(given) {
      const actual = parse(amount, given, 'actual');
      settling ??= client.lifetime
        .call(async () => (actual === cost ? undefined : correct?.(actual)))
        .catch((error) => client.emit({ type: 'degraded', key, error: aboutKey(key, error) as LockError }));
      return settling;
    },
  };
}
