import { expect } from 'vitest';
import type { Lease } from '../../sdk/index.ts';
import { herdlock } from '../cli/herdlock.ts';
import { dial } from '../poolcounter/wire.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { crowd, NOBODY, untilCrowd } from '../support/lock-checks.ts';
import { PRODUCTS } from './databases.ts';
import { test, withServer } from './server-test.ts';
import { PASSWORD } from './servers.ts';

for (const product of PRODUCTS) {
  withServer(product, (server, at) => {
    const env = () => ({ HERDLOCK_URL: ` ${server.url}\n`, HERDLOCK_TOKEN: undefined });

    test('HERDLOCK_URL is all that createLocks, status and run need', async ({ open, launch, key }) => {
      const locks = open(at());
      await locks.withLock(key, () => {});
      const script = `const lease = await createLocks({ failsafe: 'deny' }).acquire(input, { owner: 'the script', ttlMs: 600_000 });
        say('held'); await told(); await lease.release();`;
      const holder = launch(script, key, env());
      await holder.heard('held');
      const run = herdlock(['run', key, '--wait', '1m', '--', 'echo', 'ran'], { env: env() });
      await untilCrowd(locks, key, { waiting: 1 });
      const status = await herdlock(['status', key], { env: env() }).ended;
      expect(status).toMatchObject({
        code: 0,
        stdout: expect.stringMatching(/1 holding, 1 waiting.*the script/s),
      });
      holder.tell();
      expect([await holder.exited, await run.ended]).toMatchObject([0, { code: 0, stdout: 'ran\n' }]);
      expect(await crowd(locks, key)).toEqual(NOBODY);
    });

    if (product === 'postgres') {
      test('the gateway locks in the database, and shows no password', async ({ open, key }) => {
        await open(at()).withLock(key, () => {});
        const gateway = herdlock(['poolcounter', '--port', '0', '--json'], { env: env() });
        const [line] = await gateway.printed(/^\{.*\}$/m);
        expect(line).not.toContain(PASSWORD);
        const [first, second] = [await dial(JSON.parse(line)), await dial(JSON.parse(line))];
        expect(await first.ask(`ACQ4ANY ${key} 1 5 30`)).toBe('LOCKED');
        await second.queue(`ACQ4ANY ${key} 1 5 30`);
        expect(await first.ask('RELEASE')).toBe('RELEASED');
        expect(await second.read()).toBe('DONE');
        expect(JSON.parse(line).engine).toBe(`postgres://127.0.0.1:${server.port}/postgres`);
      });

      test('a watch follows a key', async ({ open, key }) => {
        const [locks, watcher] = [open(at()), open(at())];
        const counts = [];
        let lease: Lease | undefined;
        for await (const { holders } of watcher.watch(key)) {
          if (counts.push(holders.length) === 3) break;
          if (lease) await lease.release();
          else lease = await locks.acquire(key);
        }
        expect(counts).toEqual([0, 1, 0]);
      });
    }

    if (product === 'mysql') {
      test("the page's program takes a lock and exits", async ({ launch }) => {
        const { code } = docBlocks('docs/backends.md').find(({ language }) => language === 'ts');
        const script = code
          .replace(
            "import { createLocks } from 'herdlock';",
            'console.log = (text) => process.stderr.write(text);',
          )
          .replace(/mysql:\/\/[^']+/, server.url);
        const child = launch(script);
        expect([await child.exited, child.stderr()]).toEqual([
          0,
          expect.stringMatching(/^charging under fence \d{16}$/),
        ]);
      });
    }
  });
}
