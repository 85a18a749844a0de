import { expect } from 'vitest';
import { test } from '../support/lock-test.ts';
import { untilOwners } from '../support/watch-checks.ts';
import { clientOf, edgeOf, sharedServices } from './release-test.ts';
import { head, releases } from './releases.ts';

const serviceOf = sharedServices();

for (const release of await releases()) {
  test(`a watch follows a key on the service of ${release.name}`, async ({ key }) => {
    const service = await serviceOf(release);
    const [watcher, holder] = [head, release].map((version) =>
      clientOf(version, { backend: edgeOf(version, service) }),
    );
    const watch = watcher.watch(key);
    expect((await watch.next()).value).toMatchObject({ key, holders: [] });
    const lease = await holder.acquire(key, { owner: 'old' });
    await untilOwners(watch, ['old']);
    await lease.release();
    await untilOwners(watch, []);
  });
}
