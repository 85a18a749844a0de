import { describe, expect } from 'vitest';
import { test } from '../support/lock-test.ts';
import { clientOf, edgeOf, sharedServices, TRANSPORTS } from './release-test.ts';
import { bothWays, releases } from './releases.ts';

const serviceOf = sharedServices();

for (const { first: signer, second: server } of bothWays(await releases())) {
  async function clientWith(transport, flags, secret?: string) {
    const { url, token } = await serviceOf(server);
    const signing = signer.herdlock(['token', ...flags], { HERDLOCK_TOKEN: secret ?? token });
    const backend = edgeOf(signer, { url, token: await signing.firstLine() }, { transport });
    return clientOf(signer, { backend });
  }

  describe.for(TRANSPORTS)(
    `a token of ${signer.name} on the service of ${server.name}, by %s`,
    (transport) => {
      test('allows its prefix, and neither another key nor a forced release', async ({ key }) => {
        const locks = await clientWith(transport, ['--prefix', 'büro:']);
        expect(await locks.acquire(`büro:${key}`)).toMatchObject({ scope: 'global' });
        await expect(locks.acquire(key)).rejects.toMatchObject({ code: 'forbidden' });
        await expect(locks.forceRelease(`büro:${key}`)).rejects.toMatchObject({ code: 'forbidden' });
      });

      test('with --admin, allows a forced release within its prefix', async ({ key }) => {
        const locks = await clientWith(transport, ['--prefix', 'büro:', '--admin']);
        await locks.acquire(`büro:${key}`);
        expect(await locks.forceRelease(`büro:${key}`)).toBe(1);
        await expect(locks.forceRelease(key)).rejects.toMatchObject({ code: 'forbidden' });
      });

      test('is refused if another secret signed it', async ({ key }) => {
        const locks = await clientWith(transport, ['--prefix', ''], 'another-secret');
        await expect(locks.acquire(key)).rejects.toMatchObject({ code: 'unauthorized' });
      });
    },
  );
}
