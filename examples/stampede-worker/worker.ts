// A Worker in front of a slow origin. When a page expires, one request in the world renders it again.
// The others get that result, or the old page if it takes too long.
import { createLocks, edge } from 'herdlock';

interface Env {
  HERDLOCK: Fetcher;
  HERDLOCK_TOKEN: string;
  ORIGIN: Fetcher;
  PAGES: KVNamespace;
  FRESH_MS: string;
}

interface Page {
  html: string;
  renderedAtMs: number;
}

export default {
  async fetch(request, env) {
    const { pathname } = new URL(request.url);
    const old = await env.PAGES.get<Page>(pathname, 'json');
    const ifFresh = (page: Page | null) =>
      page && Date.now() - page.renderedAtMs < Number(env.FRESH_MS) ? page : null;

    async function render(): Promise<Page> {
      const response = await env.ORIGIN.fetch(request);
      if (!response.ok) throw new Error(`The origin answered ${response.status}.`);
      const page = { html: await response.text(), renderedAtMs: Date.now() };
      await env.PAGES.put(pathname, JSON.stringify(page));
      return page;
    }

    const locks = createLocks({ backend: edge({ fetch: env.HERDLOCK, token: env.HERDLOCK_TOKEN }) });
    const page =
      ifFresh(old) ??
      (await locks.singleflight(`page:${pathname}`, render, {
        cached: async () => ifFresh(await env.PAGES.get<Page>(pathname, 'json')),
        stale: () => old,
        // An old page now is better than a new one late. With no page at all, wait, and render even in an outage.
        ...(old ? { waitMs: 100 } : { waitMs: 15_000, failsafe: 'grant' }),
      }));
    return new Response(page.html, { headers: { 'content-type': 'text/html; charset=utf-8' } });
  },
} satisfies ExportedHandler<Env>;
