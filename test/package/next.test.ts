import { execFileSync } from 'node:child_process';
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PORTABLE, STANDALONE } from './entry-points.ts';
import { contend, expectSockets, resultFor, wayToService, withJob } from './job.ts';
import { project } from './project.ts';
import { node, TOOLS } from './tools.ts';

const ROUTES = [
  { runtime: 'nodejs', fetchCache: 'default-cache', names: STANDALONE },
  { runtime: 'nodejs', fetchCache: 'force-cache', names: STANDALONE },
  { runtime: 'edge', fetchCache: 'default-cache', names: PORTABLE },
  { runtime: 'edge', fetchCache: 'force-cache', names: PORTABLE },
];
const NEXT = 'node_modules/next/dist/bin/next';

async function nextProject() {
  const app = await project();
  // Next.js is copied with all that it depends on, because Turbopack follows no link out of a project.
  const found = execFileSync('npm', ['query', '#next, #next *'], { cwd: TOOLS, maxBuffer: Infinity });
  for (const { location } of JSON.parse(found))
    await cp(join(TOOLS, location), join(app.cwd, location), { recursive: true });
  for (const { runtime, fetchCache, names } of ROUTES) {
    app.write(
      `app/${runtime}/${fetchCache}/route.js`,
      `${withJob('import', names)}
        export const runtime = '${runtime}';
        export const fetchCache = '${fetchCache}';
        export const GET = async (request) => Response.json(await job(entries, request.headers.get('key')));`,
    );
  }
  return app;
}

let made: ReturnType<typeof nextProject>;

test.each(['webpack', 'turbopack'])(
  'Next.js, built by %s, runs the job in both runtimes and caches no answer',
  async (bundler) => {
    made ??= nextProject();
    const app = await made;
    const { stdout, stderr } = await app.run([node(24), NEXT, 'build', `--${bundler}`]);
    expect(stdout + stderr).not.toContain('node_modules/herdlock');

    const { proxy, env } = await wayToService();
    const { printed } = app.start([node(24), NEXT, 'start', '--hostname=127.0.0.1', '--port=0'], env);
    await expect.poll(() => printed.stdout).toContain('Ready');
    const [origin] = /http:\/\/127\.0\.0\.1:\d+/.exec(printed.stdout);

    for (const { runtime, fetchCache, names } of ROUTES) {
      proxy.requests.length = 0;
      const url = `${origin}/${runtime}/${fetchCache}`;
      const response = await contend((key) => fetch(url, { headers: { key } }));
      expect(await response.text(), `${url} ${printed.stderr}`).toBe(JSON.stringify(resultFor(names)));
      expectSockets(proxy);
      expect(proxy.requests.includes('POST /v1/pass')).toBe(runtime === 'edge');
    }
  },
);
