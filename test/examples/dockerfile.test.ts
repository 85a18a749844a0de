// These need no Docker. They follow the Dockerfile's instructions in scratch folders.
import { execFile } from 'node:child_process';
import { cpSync, readFileSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { scratchFolder, start, tryLock } from '../cli/herdlock.ts';

const dockerfile = readFileSync('Dockerfile', 'utf8');
const wordsOf = (instruction) => JSON.parse(new RegExp(`^${instruction} (.*)`, 'm').exec(dockerfile)[1]);

test("the image's files build from its context, serve, pass the health check, and stop on SIGTERM", async () => {
  const [context, image, data] = [scratchFolder(), scratchFolder(), scratchFolder()];
  for (const [, path] of readFileSync('.dockerignore', 'utf8').matchAll(/^!(.*)/gm))
    cpSync(path, join(context, path), { recursive: true });
  symlinkSync(resolve('node_modules'), join(context, 'node_modules'));
  // `npm ci` ends with this script.
  await promisify(execFile)('npm', ['run', 'prepare'], { cwd: context });
  for (const [, from, to] of dockerfile.matchAll(/^COPY --from=build \/app\/(\S+) (\S+)/gm))
    cpSync(join(context, from), join(image, to), { recursive: true });

  const local = { '0.0.0.0': '127.0.0.1', 8787: '0', '/data': data };
  const [program, ...args] = [...wordsOf('ENTRYPOINT'), ...wordsOf('CMD')].map((word) => local[word] ?? word);
  const service = start(program, args, { cwd: image, env: { HERDLOCK_TOKEN: 'secret' } });
  const [url] = await service.printed(/http:\/\/127\.0\.0\.1:\d+/);
  expect(await tryLock({ url, token: 'secret' })).toBe('locked');

  const [checker, ...check] = wordsOf('HEALTHCHECK CMD').map((word) =>
    word.replace('http://127.0.0.1:8787', url),
  );
  expect(await start(checker, check).ended).toMatchObject({ code: 0 });
  service.child.kill('SIGTERM');
  expect(await service.ended).toMatchObject({ code: 0 });
  expect(await start(checker, check).ended).toMatchObject({ code: 1 });
}, 120_000);
