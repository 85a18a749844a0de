// A Worker with a pool for each request. It answers with how many objects each loan found in use.
import { createLocks, edge } from 'herdlock';
import { createPool } from 'herdlock/pool';

let inUse = 0;

async function work() {
  const found = ++inUse;
  await new Promise((resolve) => setTimeout(resolve, 5));
  inUse--;
  return found;
}

export default {
  async fetch(_request, env) {
    const locks = createLocks({ backend: edge({ fetch: env.SERVICE, token: env.TOKEN }) });
    const guard = { locks, key: 'objects', limit: 1 };
    const pool = createPool({ create: () => ({}), max: 2, idleMs: 1000, guard });
    const found = await Promise.all([1, 2, 3, 4].map(() => pool.use(work)));
    await pool.close();
    return Response.json(found);
  },
};
