// A user's Worker that nests locks and watches a key.
import { createLocks, edge, type Lease, memory } from 'herdlock';

const actions = {
  async nest(backend) {
    const locks = createLocks({ backend, reentrant: true });
    const stranger = Promise.withResolvers();
    const outside = stranger.promise.then(() => locks.tryAcquire('nested'));
    return locks.withLock('nested', async (outer) => {
      stranger.resolve();
      const isSame = await locks.withLock('nested', ({ fence }) => fence === outer.fence, { waitMs: 0 });
      return { isSame, outside: await outside };
    });
  },

  async watch(backend) {
    const locks = createLocks({ backend });
    const seen = [];
    let lease: Lease | undefined;
    for await (const { holders } of locks.watch('watched')) {
      if (seen.push(holders.length) === 3) break;
      if (lease) await lease.release();
      else lease = await locks.acquire('watched');
    }
    return seen;
  },
};

export default {
  async fetch(request, env) {
    const [, action, where] = new URL(request.url).pathname.split('/');
    const backend =
      where === 'memory' ? memory() : edge({ fetch: env.HERDLOCK, token: env.TOKEN, timeoutMs: 30_000 });
    return Response.json(await actions[action](backend).catch(({ code, message }) => ({ code, message })));
  },
};
