import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { describe, expect, onTestFinished } from 'vitest';
import { test } from '../support/lock-test.ts';
import { clientOf, edgeOf, sharedServices } from './release-test.ts';
import { bothWays, head, releases } from './releases.ts';

const olds = await releases();
const serviceOf = sharedServices();

const matches = (text, pattern) => [...new Set(text.match(pattern))];

for (const old of olds) {
  test(`HEAD's help has every command and flag of ${old.name}`, async () => {
    const helpOf = async (version, ...command) =>
      (await version.herdlock([...command, '--help']).ended).stdout;
    const commands = matches(await helpOf(old), /(?<=^ {2})[a-z-]+(?= {2})/gm);
    expect(commands).toContain('force-release');
    for (const command of commands) {
      const [before, now] = await Promise.all(
        [old, head].map(async (version) => matches(await helpOf(version, command), /(?<=^ {2})--[a-z-]+/gm)),
      );
      expect(before).toContain('--token-file');
      expect(now, command).toEqual(expect.arrayContaining(before));
    }
  });
}

// The old command line runs these too, which proves that they ask only for what it did.
for (const { first: version, second: server } of bothWays(olds)) {
  function start(words: string, ...rest: string[]) {
    const command = version.herdlock([...words.split(' '), ...rest]);
    onTestFinished(command.kill);
    return command;
  }

  async function json(words: string, ...rest: string[]) {
    return JSON.parse(await start(words, '--json', ...rest).firstLine());
  }

  function tokenFlags(folder, token) {
    writeFileSync(join(folder, 'secret'), `${token}\n`);
    return ['--token-file', join(folder, 'secret')];
  }

  async function serviceFlags(folder) {
    const { url, token } = await serviceOf(server);
    return ['--url', url, ...tokenFlags(folder, token)];
  }

  const node = (code) => ['--', process.execPath, '-e', code];

  describe(`the command line of ${version.name}, with the service of ${server.name}`, () => {
    test.for([
      ['--url', serviceFlags],
      ['--sqlite', (folder) => ['--sqlite', join(folder, 'locks.db')]],
    ])('run, status and force-release, with %s', async ([, flagsIn], { key, folder }) => {
      const where = await flagsIn(folder);
      const run = (flags, code) => start(`run ${key} ${flags}`, ...where, ...node(code));
      const hold = 'console.log(process.env.HERDLOCK_FENCE); process.stdin.resume()';
      const holder = run('--limit 2 --ttl 1h30m --wait forever --kill-after 500ms', hold);
      const fence = Number(await holder.firstLine());
      const status = await json(`status ${key}`, ...where);
      expect(status).toMatchObject({ key, holders: [{ fence, limit: 2 }], waiting: 0, waiters: [] });
      expect(status.holders[0].expiresInMs).toBeGreaterThan(3_600_000);
      expect(await run('--wait 0', '').ended).toMatchObject({ code: 75 });

      expect(await json(`force-release ${key} --fence ${fence}`, ...where)).toMatchObject({ key, count: 1 });
      holder.stdin.end();
      expect(await holder.ended).toMatchObject({ code: 70 });

      expect(await run('--shared --min-hold 10m', 'process.exit(3)').ended).toMatchObject({ code: 3 });
      expect(await json(`status ${key}`, ...where)).toMatchObject({ holders: [{ limit: null }] });
      expect(await run('--wait 5', '').ended).toMatchObject({ code: 64 });
    });

    test('status lists the busy keys', async ({ key, folder }) => {
      const locks = clientOf(server, { backend: edgeOf(server, await serviceOf(server)) });
      await locks.acquire(key);
      locks.acquire(key).catch(() => {});
      const where = await serviceFlags(folder);
      await expect
        .poll(() => json(`status --prefix ${key}`, ...where))
        .toMatchObject({ keys: [{ key, waiting: 1 }], full: false });
    });

    test('serve and token', async ({ key, folder }) => {
      const secret = tokenFlags(folder, 'a-secret');
      const dataDir = join(folder, 'data');
      const served = await json('serve --port 0 --host 127.0.0.1', '--data', dataDir, ...secret);
      expect(served).toMatchObject({ dataDir, tokenFile: secret[1] });

      const signed = await json(`token --prefix ${key} --expires 30d --admin`, ...secret);
      expect(signed).toMatchObject({ prefix: key, admin: true });
      expect((Date.parse(signed.expiresAt) - Date.now()) / 86_400_000).toBeCloseTo(30, 1);
      const locks = clientOf(server, { backend: edgeOf(server, { url: served.url, token: signed.token }) });
      expect(await locks.forceRelease(key)).toBe(0);
    });

    test('poolcounter', async ({ key, folder }) => {
      const where = await serviceFlags(folder);
      const flags = '--port 0 --host 127.0.0.1 --ttl 10m --fallback memory --failsafe grant';
      const gateway = await json(`poolcounter ${flags}`, ...where);
      expect(gateway).toMatchObject({ engine: where[1], fallback: 'memory', failsafe: 'grant' });

      const socket = connect(gateway.port, gateway.host);
      onTestFinished(() => void socket.destroy());
      socket.write(`ACQ4ME ${key} 2 10 30\n`);
      expect(await once(createInterface(socket), 'line')).toEqual(['LOCKED']);
      expect(await json(`status ${key}`, ...where)).toMatchObject({ holders: [{ limit: 2 }] });
    });
  });
}
