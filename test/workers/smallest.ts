import { createLocks, edge } from 'herdlock';

export default {
  fetch: (_, env) =>
    createLocks({ backend: edge({ url: env.URL, token: env.TOKEN }) }).withLock('key', () => new Response()),
};
