import { expect, onTestFinished, test } from 'vitest';
import { createLocks, edge } from '../../sdk/index.ts';
import { useService } from './service.ts';

const { env, cli } = useService();

test('status --watch prints each change, as text or as lines of JSON, and ends when its reader goes', async () => {
  const locks = createLocks({ backend: edge({ url: env.HERDLOCK_URL, token: env.HERDLOCK_TOKEN }) });
  onTestFinished(() => locks.close());
  const [text, json] = [cli('status', 'leader', '--watch'), cli('status', 'leader', '--watch', '--json')];
  await Promise.all([text.printed(/^\d{4}\S+Z "leader" is free/), json.printed(/\n/)]);
  const lease = await locks.acquire('leader', { owner: 'web-1', ttlMs: 600_000 });
  await Promise.all([text.printed(new RegExp(`^${lease.fence} .*web-1$`, 'm')), json.printed(/web-1.*\n/)]);
  expect(json.output.stdout.trim().split('\n').map(JSON.parse)).toMatchObject([
    { key: 'leader', holders: [] },
    { key: 'leader', holders: [{ fence: lease.fence }] },
  ]);

  json.child.stdout.destroy();
  await lease.release();
  expect(await json.ended).toMatchObject({ code: 0, stderr: '' });
  await text.printed(/web-1.*is free/s);
});

test('status --watch needs a key', async () => {
  expect(await cli('status', '--watch').ended).toMatchObject({
    code: 64,
    stderr: expect.stringContaining('KEY'),
  });
});
