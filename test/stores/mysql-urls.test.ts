// URLs as hosts and ORMs print them.
import { connect, createServer } from 'node:net';
import { afterAll, beforeAll, expect } from 'vitest';
import { partsOf } from '../../sdk/backends/backend.ts';
import { memory } from '../../sdk/index.ts';
import { mysql } from '../../sdk/mysql.ts';
import { makeCertificate } from '../support/certificates.ts';
import { failsWith } from '../support/lock-checks.ts';
import { addUser, isMariadb, over, test, urlIn } from './mysql-support.ts';
import { withServer } from './server-test.ts';
import { NO_SYNC, PASSWORD, startServer } from './servers.ts';

test.for([
  ['ssl-mode=SOMETIMES', 'ssl-mode'],
  ['ssl=yes-please', 'ssl'],
  ['ssl={secret', 'ssl'],
  ['ssl={"key":"secret","cert":"x"}', 'ssl'],
  ['ssl=Amazon RDS&ssl-mode=VERIFY_IDENTITY', 'ssl'],
  ['sslidentity=client.p12&sslpassword=secret', 'sslidentity'],
  ['ssl-ca=/herdlock/absent.pem', 'ssl-ca'],
  ['trustCertificateKeyStoreUrl=file:store', 'trustCertificateKeyStoreUrl'],
  ['socketFactory=some.Factory', 'socketFactory'],
  ['port=many', 'port'],
])('?%s is refused by name', ([query, name]) => {
  const make = () => mysql({ url: `mysql://app:secret@db.test/shop?${query}` });
  expect(make).toThrow(
    expect.objectContaining({ code: 'invalid', message: expect.stringContaining(`"${name}"`) }),
  );
  expect(make).not.toThrow('secret');
});

test('servers on different sockets have different names', () => {
  const nameOf = (query) => partsOf(mysql({ url: `mysql://app@localhost/shop?${query}` })).name;
  expect(nameOf('unix_socket=/run/a')).toBe(nameOf('socket=(/run/a)'));
  expect(nameOf('unix_socket=/run/a')).not.toBe(nameOf('unix_socket=/run/b'));
});

withServer('mysql', (server, at) => {
  /** `named` has a certificate for its address, `misnamed` for another host, and `plain` has none. */
  const [named, misnamed, plain] = [{}, {}, {}];
  beforeAll(async () => {
    const start = async (target, names) => {
      const made = names && makeCertificate(names);
      const flags = made
        ? [`--ssl-cert=${made.certFile}`, `--ssl-key=${made.keyFile}`, `--ssl-ca=${made.certFile}`]
        : [isMariadb ? '--skip-ssl' : '--tls-version='];
      Object.assign(target, made, await startServer('mysql', [...NO_SYNC.mysql, ...flags]));
    };
    await Promise.all([
      start(named, 'IP:127.0.0.1'),
      start(misnamed, 'DNS:localhost,DNS:other.test'),
      start(plain),
    ]);
  });
  afterAll(() => Promise.all([named, misnamed, plain].map((each) => each.stop?.())));

  const withQuery = (target, query, user = 'herdlock') => {
    const filled = query.replaceAll('CERT', target.certFile).replace('KEY', target.keyFile);
    return at(
      `${urlIn(target, 'app', user).split('?')[0]}?${filled.replace('PEM', encodeURIComponent(JSON.stringify(target.cert ?? '')))}`,
    );
  };
  const UNCHECKED = [
    'ssl-mode=REQUIRED',
    'sslMode=PREFERRED',
    'sslmode=require',
    'tls=skip-verify',
    'sslaccept=accept_invalid_certs',
    'useSSL=true&verifyServerCertificate=false',
    'ssl={"rejectUnauthorized":false}',
  ];
  const UNTRUSTED = [
    'ssl=true',
    'sslaccept=strict',
    'ssl={"rejectUnauthorized":true}',
    'ssl_mode=verify_ca',
    'useSSL=true',
    'tls=true',
    'ssl=Amazon RDS',
  ];
  const TRUSTED = [
    'ssl-mode=VERIFY_IDENTITY&ssl-ca=CERT',
    'sslaccept=strict&sslcert=CERT',
    'ssl_ca=CERT&ssl_verify_cert=true&ssl_verify_identity=true',
    'ssl={"ca":PEM}',
  ];

  test.for([...UNCHECKED, ...TRUSTED])('?%s connects with TLS', async (query, { open, adminOf, key }) => {
    const user = `tls${key.slice(0, 8)}`;
    await adminOf(named)(...addUser(user, 'ALL ON *.*', 'REQUIRE SSL'));
    expect((await open(withQuery(named, query, user)).acquire(key)).scope).toBe('global');
  });

  test("a client's certificate is sent", async ({ open, adminOf, key }) => {
    await adminOf(named)(...addUser('certified', 'ALL ON *.*', 'REQUIRE X509'));
    await failsWith(open(withQuery(named, 'ssl-ca=CERT', 'certified')).acquire(key), 'unauthorized');
    await open(withQuery(named, 'ssl-ca=CERT&ssl-cert=CERT&ssl-key=KEY', 'certified')).acquire(key);
  });

  test.for(UNTRUSTED)(
    '?%s refuses an untrusted certificate, and that is no outage',
    async (query, { open, key }) => {
      await failsWith(
        open(withQuery(named, query), { fallback: memory() }).acquire(key),
        'invalid',
        'self-signed certificate',
      );
    },
  );

  test.for(TRUSTED)("?%s refuses another host's certificate", async (query, { open, key }) => {
    await failsWith(
      open(withQuery(misnamed, query), { fallback: memory() }).acquire(key),
      'invalid',
      'does not match',
    );
  });

  test('VERIFY_CA does not mind the host', async ({ open, key }) => {
    expect((await open(withQuery(misnamed, 'ssl-mode=VERIFY_CA&ssl-ca=CERT')).acquire(key)).scope).toBe(
      'global',
    );
  });

  test("the user's own pool has its certificate refused in the same way", async ({ open, poolAt, key }) => {
    const locks = open(over(poolAt(named.url, { ssl: {} })), { fallback: memory() });
    await failsWith(locks.acquire(key), 'invalid', 'self-signed certificate');
  });

  test.for([...UNCHECKED, ...UNTRUSTED])(
    '?%s never falls back to plain text',
    async (query, { open, key }) => {
      await failsWith(
        open(withQuery(plain, query), { fallback: memory() }).acquire(key),
        'invalid',
        'secure connection',
      );
    },
  );

  test('a connection that is cut during the handshake is an outage', async ({ open, later, key }) => {
    for (const hangUp of ['end', 'resetAndDestroy']) {
      const cutter = createServer((client) => {
        const upstream = connect(named.port, '127.0.0.1').on('error', () => {});
        upstream.once('data', (greeting) => client.write(greeting, () => upstream.destroy()));
        client.on('error', () => {}).once('data', () => client[hangUp]());
      });
      await new Promise((resolve) => cutter.listen(0, '127.0.0.1', resolve));
      later(() => cutter.close());
      const url = `mysql://herdlock@127.0.0.1:${cutter.address().port}/app?ssl-mode=REQUIRED`;
      expect((await open(at(url, { timeoutMs: 300 }), { fallback: memory() }).acquire(key)).scope).toBe(
        'process',
      );
    }
  });

  test('plain text to a server that demands TLS is no outage', async ({ open, later, adminOf, key }) => {
    const admin = adminOf(misnamed);
    await admin('SET GLOBAL require_secure_transport = ON');
    later(() => admin('SET GLOBAL require_secure_transport = OFF'));
    await expect(open(at(misnamed.url), { fallback: memory() }).acquire(key)).rejects.toMatchObject({
      code: expect.stringMatching(/invalid|unauthorized/),
    });
  });

  test('sockets, a login in the query and the settings of an ORM all lead to the same locks', async ({
    open,
    adminOf,
    key,
  }) => {
    const [{ path }] = await adminOf(server)('SELECT @@socket AS path');
    const [login, address] = [`herdlock:${PASSWORD}`, `127.0.0.1:${server.port}`];
    await open(at()).acquire(key);
    for (const url of [
      `mysql://${login}@localhost/app?socket=${path}`,
      `mysql://${login}@localhost/app?socket=(${path})`,
      `mysql2://${login}@localhost/app?socketPath=${encodeURIComponent(path)}`,
      `mysql+pymysql://${login}@/app?unix_socket=${path}&charset=utf8mb4`,
      `mysql://${login}@${encodeURIComponent(path)}/app`,
      `jdbc:mysql://${address}/app?user=herdlock&password=${PASSWORD}&useSSL=false&serverTimezone=UTC`,
      `mysql://${login}@${address}/app?connection_limit=5&socket_timeout=3&reconnect=true&ssl-mode=DISABLED`,
    ]) {
      expect(await open(at(url)).tryAcquire(key), url).toBeNull();
    }
  });
});
