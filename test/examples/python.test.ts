import { spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { start } from '../cli/herdlock.ts';
import { served } from '../cli/served.ts';
import { docBlocks } from '../support/doc-blocks.ts';

const python = ({ url, token }, script) =>
  start('python3', ['-B', '-u', '-c', script], {
    cwd: 'examples',
    env: { HERDLOCK_URL: url, HERDLOCK_TOKEN: token },
  });

const UNTIL_LOST = `import time
from herdlock import lock
with lock("job", ttl=2) as lease:
    print("holding")
    while lease.held(): time.sleep(0.01)`;

describe.skipIf(spawnSync('python3', ['--version']).status !== 0)('the Python client', () => {
  test("the page's program waits its turn, and releases", async () => {
    const service = await served();
    const rival = await service.acquire('nightly-backup');
    const { code } = docBlocks('docs/http.md').find(({ language }) => language === 'python');
    const client = python(service, code);
    await expect.poll(() => service.status('nightly-backup')).toMatchObject({ waiting: 1 });
    await service.release(rival);
    expect(await client.ended).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/under fence \d{16}/),
    });
    expect(await service.status('nightly-backup')).toMatchObject({ holders: [] });
  });

  test('it renews past its TTL, and hears of a forced release', async () => {
    const service = await served();
    const client = python(service, UNTIL_LOST);
    await expect.poll(async () => (await service.status('job')).holders[0]?.heldMs).toBeGreaterThan(2500);
    expect(client.output).toEqual({ stdout: 'holding\n', stderr: '' });
    await service.call('force-release', { key: 'job' });
    expect(await client.ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('Error: lease_lost'),
    });
  });

  test('it gives up its lease when the service is gone', async () => {
    const service = await served();
    const client = python(service, UNTIL_LOST);
    await client.printed(/holding/);
    await service.stop();
    expect(await client.ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('Error: lease_lost'),
    });
  });

  test('a busy key and a wrong token are errors, and work that raises frees its key', async () => {
    const service = await served();
    await service.acquire('busy');
    const failure = async (key, token = service.token) => {
      const script = `from herdlock import lock\nwith lock("${key}", wait=0, ttl=600): 1 / 0`;
      return (await python({ ...service, token }, script).ended).stderr;
    };
    expect(await failure('busy')).toContain('RuntimeError: timeout');
    expect(await failure('free', 'wrong')).toContain('RuntimeError: unauthorized');
    expect(await failure('free')).toContain('ZeroDivisionError');
    expect(await service.status('free')).toMatchObject({ holders: [] });
  });
});
