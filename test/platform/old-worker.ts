import { createLocks, edge } from 'herdlock';

export default {
  fetch(_request, env) {
    const locks = createLocks({
      backend: edge({ fetch: env.HERDLOCK, token: 'the-token', timeoutMs: 30_000 }),
    });
    return locks.withLock('k', ({ scope }) => new Response(scope));
  },
};
