import { expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { failsWith } from '../support/lock-checks.ts';
import { tlsProxy } from '../support/tls-proxy.ts';
import { TRANSPORTS, test } from './service-test.ts';

test.for(TRANSPORTS)(
  'over %s, a mistake in TLS is no outage',
  async (transport, { service, proxied, events, key }) => {
    const { url } = await tlsProxy(service);
    const mistakes = [
      [{ url }, /certificate was refused/],
      [{ url, fetch }, /certificate was refused/],
      [{ url: service.url.replace('http:', 'https:') }, /speaks TLS/],
    ];
    for (const [options, wording] of mistakes) {
      const locks = proxied({ transport, ...options }, { fallback: memory(), failsafe: 'grant' });
      await failsWith(locks.acquire(key), 'invalid', wording);
    }
    expect(events).toEqual([]);
  },
);

test('a first call over TLS is no outage, though the event loop is blocked again and again', async ({
  service,
  direct,
  launch,
  key,
}) => {
  const { url, certFile } = await tlsProxy(service);
  await direct.acquire(key);
  const script = `
    const locks = createLocks({ backend: edge(input.address), fallback: memory() });
    const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700);
    const blocking = setInterval(block, 1);
    say('got', (await locks.tryAcquire(input.key))?.scope ?? 'nothing');
    clearInterval(blocking);`;
  const child = launch(
    script,
    { key, address: { url, token: service.token } },
    { NODE_EXTRA_CA_CERTS: certFile },
  );
  expect(await child.heard('got')).toBe('nothing');
});
