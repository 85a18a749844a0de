// An API that takes three calls at a time. However many copies of this run, together they stay within that.
// Usage: node examples/slow-api.ts API_URL
import { createLocks, LockError } from 'herdlock';

const api = process.argv[2];
if (!api) throw new Error('Give the URL of the API.');
const locks = createLocks();

async function geocode(address: string): Promise<string> {
  try {
    return await locks.withLock(
      'geocoder',
      async ({ signal }) => (await fetch(`${api}?${new URLSearchParams({ address })}`, { signal })).text(),
      // A queue longer than this would only time out, so the rest are turned away at once.
      { limit: 3, maxQueue: 100 },
    );
  } catch (error) {
    if (error instanceof LockError && error.code === 'queue_full') return `${address}: busy, try later`;
    throw error;
  }
}

const addresses = Array.from({ length: 10 }, (_, index) => `${index + 1} High Street`);
for (const answer of await Promise.all(addresses.map(geocode))) console.log(answer);
await locks.close();
