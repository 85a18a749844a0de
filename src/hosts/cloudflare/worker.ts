import { waitUntil } from 'cloudflare:workers';
import { systemClock } from '../../leasing/clock.ts';
import { newId, systemRandomBytes } from '../../leasing/runtime.ts';
import { page } from '../../server/board/page/page.ts';
import { createRouter, type Env } from '../../server/http/router.ts';

export { BoardObject } from './board-object.ts';
export { LockObject } from './lock-object.ts';
export type { Env };

const router = createRouter({
  clock: systemClock,
  randomBytes: systemRandomBytes,
  keepAlive: (work) => waitUntil(work.catch(() => {})),
});
router.get('/', () => page(newId({ randomBytes: systemRandomBytes })));

/** The service. Deploy it as it is, or call its `fetch` from a Worker of your own. */
export default {
  async fetch(request: Request, env: Env, _context?: unknown): Promise<Response> {
    return router.fetch(request, env);
  },
};
