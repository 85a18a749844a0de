// A Worker whose requests all use one manager, made at module scope.
import { env } from 'cloudflare:workers';
import { createLocks, edge } from 'herdlock';
import { webLocks } from 'herdlock/web-locks';

const manager = webLocks(createLocks({ backend: edge({ fetch: env.SERVICE, token: env.TOKEN }) }));
let count = 0;

async function addOne() {
  const next = count + 1;
  await scheduler.wait(2);
  count = next;
  return next;
}

export default {
  async fetch() {
    return Response.json([
      await manager.request('count', addOne),
      await manager.query().catch(({ name }) => name),
    ]);
  },
};
