import { Memcache } from 'memcache';
import { afterAll, beforeAll, expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { memcached } from '../../sdk/memcached.ts';
import { makeCertificate } from '../support/certificates.ts';
import { failsWith } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { handOver, test, withServer } from './server-test.ts';
import { startServer } from './servers.ts';

test.for([
  ['memcached://db.test?socket=/run/memcached', '"socket"'],
  ['memcached://%2Frun%2Fmemcached', 'Unix socket'],
  ['memcached:///run/memcached', 'Unix socket'],
  ['memcached://db.test?tls=maybe', '"tls"'],
  ['memcached://db.test?secure=true', '"secure"'],
])('%s is refused', ([url, wording]) => {
  expect(() => memcached({ url })).toThrow(
    expect.objectContaining({ code: 'invalid', message: expect.stringContaining(wording) }),
  );
});

withServer('memcached', (plain, at) => {
  /** `named` has a certificate for its address, and `misnamed` has one for another host. */
  const [named, misnamed] = [{}, {}];
  beforeAll(async () => {
    for (const [target, names] of [
      [named, 'IP:127.0.0.1'],
      [misnamed, 'DNS:other.test'],
    ]) {
      const made = makeCertificate(names);
      const flags = ['-Z', '-o', `ssl_chain_cert=${made.certFile},ssl_key=${made.keyFile}`];
      Object.assign(target, made, await startServer('memcached', flags));
    }
  });
  afterAll(() => Promise.all([named, misnamed].map((each) => each.stop?.())));

  test("a URL and the user's client share locks over TLS", async ({ open, later, key }) => {
    const client = new Memcache({
      nodes: [`127.0.0.1:${named.port}`],
      timeout: PATIENT_MS,
      tls: { ca: named.cert },
    });
    later(() => client.disconnect());
    await handOver(
      open(at(`${named.url}?tls=true&ssl-ca=${named.certFile}`)),
      open(memcached({ client, timeoutMs: PATIENT_MS })),
      key,
    );
  });

  test('the checks can be left out', async ({ open, key }) => {
    await open(at(`${misnamed.url}?ssl-mode=VERIFY_CA&ssl-ca=${misnamed.certFile}`)).acquire(key);
    expect(await open(at(`${misnamed.url}?tls=skip-verify`)).tryAcquire(key)).toBeNull();
  });

  test.for([
    ['an untrusted certificate', () => `${named.url}?ssl=true`, 'self-signed certificate'],
    [
      'the same under memcaches://',
      () => named.url.replace('memcached:', 'memcaches:'),
      'self-signed certificate',
    ],
    ["another host's certificate", () => `${misnamed.url}?ssl-ca=${misnamed.certFile}`, 'does not match'],
    ['TLS to a plain port', () => `${plain.url}?tls=true`, 'speaks TLS'],
    ['plain text to a port that demands TLS', () => named.url, 'demands TLS'],
  ])('%s is no outage', async ([, url, wording], { open, key }) => {
    await failsWith(open(at(url()), { fallback: memory() }).acquire(key), 'invalid', wording);
  });
});
