// TLS, the URLs that providers print, replicas and poolers.
import { afterAll, beforeAll, describe, expect } from 'vitest';
import { memory } from '../../sdk/index.ts';
import { makeCertificate } from '../support/certificates.ts';
import { abortOf, eventually, failsWith, lineUp } from '../support/lock-checks.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import {
  newDatabase,
  over,
  poolAt,
  sql,
  startPoolerWith,
  startReplica,
  startWithTls,
} from './postgres-setups.ts';
import { handOver, test, withServer } from './server-test.ts';
import { PASSWORD, type Server, startPooler } from './servers.ts';

withServer('postgres', (server, at) => {
  describe('TLS', () => {
    let certificate: ReturnType<typeof makeCertificate>;
    let secure: Server;
    beforeAll(async () => {
      certificate = makeCertificate('DNS:localhost');
      secure = await startWithTls(certificate);
    });
    afterAll(() => secure?.stop());
    const urlWith = (query, host = 'localhost') =>
      `${secure.url.replace('127.0.0.1', host)}?${query.replace('CA', certificate.certFile)}`;

    // This server takes no connection without TLS.
    test.for([
      ['Neon', 'sslmode=require&channel_binding=require&options=-c%20work_mem%3D1MB&sslrootcert=CA'],
      ['Supabase', 'sslmode=require&supa=base-pooler.x&pgbouncer=true&sslrootcert=CA'],
      ['Heroku', 'sslmode=no-verify'],
      ['RDS', 'sslmode=verify-full&sslrootcert=CA'],
      [
        'Prisma',
        'schema=herdlock&connection_limit=1&pool_timeout=0&socket_timeout=5&sslaccept=strict&sslcert=CA',
      ],
      ['Prisma, unchecked', 'sslmode=require&sslaccept=accept_invalid_certs'],
      ['asyncpg', 'ssl=require&sslrootcert=CA'],
      ['pg, unchecked', 'ssl=no-verify'],
      ['pg like libpq', 'uselibpqcompat=true&sslmode=require'],
    ])('the parameters of %s work', async ([, query], { open, key }) => {
      expect((await open(at(urlWith(query))).acquire(key)).scope).toBe('global');
    });

    test('the URLs of JDBC and SQLAlchemy work', async ({ open, key }) => {
      const { certFile } = certificate;
      const jdbc = `jdbc:postgresql://localhost:${secure.port}/postgres?user=herdlock&password=${PASSWORD}&ssl=true&sslrootcert=${certFile}&currentSchema=app&ApplicationName=shop`;
      await open(at(jdbc)).acquire(key);
      const alchemy = urlWith('sslmode=require&sslrootcert=CA').replace('postgres:', 'postgresql+psycopg2:');
      expect(await open(at(alchemy)).tryAcquire(key)).toBeNull();
    });

    test.for([
      ['an untrusted certificate', 'sslmode=require', 'localhost', /self.signed/],
      [
        "a certificate that is not from the system's authorities",
        'sslrootcert=system',
        'localhost',
        /self.signed/,
      ],
      ['a wrong host name', 'sslmode=require&sslrootcert=CA', '127.0.0.1', /does not match/],
    ])('%s is no outage', async ([, query, host, wording], { open, key }) => {
      await failsWith(
        open(at(urlWith(query, host)), { fallback: memory() }).acquire(key),
        'invalid',
        wording,
      );
    });

    test('a URL without TLS, for a server that demands it, is no outage', async ({ open, later, key }) => {
      await failsWith(
        open(at(secure.url), { fallback: memory() }).acquire(key),
        'invalid',
        /no encryption|SSL off/,
      );
      const pooler = await startPoolerWith(
        server,
        'client_tls_sslmode = require',
        `client_tls_key_file = ${certificate.keyFile}`,
        `client_tls_cert_file = ${certificate.certFile}`,
      );
      later(pooler.stop);
      await failsWith(open(at(pooler.url), { fallback: memory() }).acquire(key), 'invalid', 'SSL required');
    });

    test.for([
      'sslmode=require',
      'ssl=true',
      'ssl',
      'ssl=verify-full',
      'sslaccept=strict',
      'channel_binding=require',
    ])('%s against a plain port is no outage, and is not ignored', async (query, { open, key }) => {
      const locks = open(at(`${server.url}?${query}`), { fallback: memory() });
      await failsWith(locks.acquire(key), 'invalid', 'does not support SSL');
    });

    test.for([
      'sslmode=disable',
      'ssl=false',
      'gssencmode=disable&channel_binding=prefer&connect_timeout=10',
    ])('%s works on a plain port', async (query, { open, key }) => {
      expect((await open(at(`${server.url}?${query}`)).acquire(key)).scope).toBe('global');
    });

    test.for([
      ['sslmode', 'sslmode=secret'],
      ['sslMode', 'sslMode=require'],
      ['tls', 'tls=true'],
      ['requiressl', 'requiressl=1'],
      ['ssl', 'ssl=true&sslmode=disable'],
      ['sslmode', 'sslmode=verify-full&sslaccept=accept_invalid_certs'],
      ['sslmode', 'sslmode=verify-ca&uselibpqcompat=true'],
      ['sslidentity', 'sslidentity=client.p12'],
      ['sslpassword', 'sslpassword=secret'],
      ['sslfactory', 'sslfactory=org.postgresql.ssl.NonValidatingFactory'],
      ['sslrootcert', 'sslrootcert=/absent/secret.pem'],
      ['gssencmode', 'gssencmode=require'],
      ['channel_binding', 'channel_binding=require&sslmode=no-verify'],
      ['dbname', 'dbname=other'],
      ['hostaddr', 'hostaddr=127.0.0.1'],
      ['host', 'host=127.0.0.1&host=localhost'],
    ])('%s is refused by name in %s', ([name, query]) => {
      const make = () => at(`${server.url}?${query}`);
      expect(make).toThrow(expect.objectContaining({ code: 'invalid' }));
      expect(make).toThrow(`parameter "${name}"`);
      expect(make).not.toThrow('secret');
    });
  });

  test('a replica is a mistake, whether or not it has the tables', async ({ open, later, key }) => {
    const empty = new URL(await newDatabase(server)).pathname;
    await open(at()).acquire(key);
    const replica = await startReplica(server);
    later(replica.stop);
    const strict = `${replica.url}?options=-c%20default_transaction_isolation%3Dserializable`;
    for (const url of [replica.url, replica.url.replace(/\/postgres$/, empty), strict]) {
      const locks = open(at(url), { fallback: memory() });
      await failsWith(locks.acquire(key), 'invalid', 'replica');
      await failsWith(locks.inspect(key), 'invalid', 'replica');
    }
  });

  test('a server that stops taking writes is down until it takes them again', async ({ open, key }) => {
    const url = await newDatabase(server);
    const database = new URL(url).pathname.slice(1);
    const setReadOnly = (value) =>
      sql(server.url, `ALTER DATABASE ${database} SET default_transaction_read_only = ${value}`).then(() =>
        sql(
          server.url,
          `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '${database}'`,
        ),
      );
    const locks = open(at(url, { timeoutMs: 1000 }));
    await eventually(() => locks.withLock(key, () => {}));
    await setReadOnly('on');
    await eventually(() => failsWith(locks.tryAcquire(key), 'unavailable', /read-only|takes no writes/));
    await eventually(() => expect(locks.health.state).toBe('down'));
    await setReadOnly('off');
    await eventually(() => expect(locks.health.state).toBe('up'));
    expect((await locks.acquire(key)).scope).toBe('global');
  });

  describe('behind PgBouncer', () => {
    const listening = (open, backend) => {
      const reports = [];
      const onEvent = (event) => event.type === 'degraded' && reports.push(event.error.message);
      return { locks: open(backend, { onEvent }), reports };
    };
    const ADVISORY_LOCKS = `SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`;
    const inDatabase = ({ url }, direct) => url.replace(/\/postgres$/, new URL(direct).pathname);

    // A holder neither polls nor has a heartbeat, so only a notification can tell it of a forced release.
    test.for(['direct', 'in session mode'])(
      'a listen that is %s wakes a client',
      async (how, { open, later, key }) => {
        const [pooler, sessions] = [
          await startPooler(server),
          await startPoolerWith(server, 'pool_mode = session'),
        ];
        later(() => Promise.all([pooler.stop(), sessions.stop()]));
        const { locks, reports } = listening(
          open,
          at(pooler.url, { listen: (how === 'direct' ? server : sessions).url }),
        );
        const lease = await locks.acquire(key);
        await open(at(pooler.url)).forceRelease(key);
        expect(await abortOf(lease)).toMatchObject({ code: 'lease_lost' });
        expect(reports).toEqual([]);
      },
    );

    test('in session mode, a killed holder with graceMs does not cost its TTL', async ({
      open,
      later,
      launch,
      key,
    }) => {
      const pooler = await startPoolerWith(server, 'pool_mode = session');
      later(pooler.stop);
      const holder = launch(
        `const { postgres } = await importSdk('postgres.ts');
        const locks = createLocks({ backend: postgres({ url: input.url, timeoutMs: ${PATIENT_MS} }) });
        await locks.acquire(input.key, { ttlMs: 3_600_000, graceMs: 200 }); say('held'); await told();`,
        { url: pooler.url, key },
      );
      await holder.heard('held');
      const locks = open(at(pooler.url));
      const [waiter] = await lineUp(locks, key, () => locks.acquire(key, { waitMs: 25_000 }));
      await holder.kill();
      expect((await waiter).key).toBe(key);
    });

    test.for([0, 1])(
      'in transaction mode (round robin: %i), a client says that it polls, and leaves no lock behind',
      async (roundRobin, { open, later, key }) => {
        const direct = await newDatabase(server);
        const pooler = await startPoolerWith(
          server,
          'pool_mode = transaction',
          `server_round_robin = ${roundRobin}`,
        );
        later(pooler.stop);
        const url = inDatabase(pooler, direct);
        // With several server connections taken in turn, only a trial can show that they are shared.
        await Promise.all([1, 2, 3].map(() => sql(url, 'SELECT pg_sleep(0.2)')));
        const { locks, reports } = listening(open, at(url));
        await handOver(open(at(direct, { listen: url })), locks, key);
        await eventually(() => expect(reports).toEqual([expect.stringMatching(/polls.*"listen"/)]));
        expect(await sql(direct, ADVISORY_LOCKS)).toEqual([]);
      },
    );

    // A shared server connection passes one client's notification to whichever client is using it at that moment.
    test("in transaction mode, clients that start together do not take each other's notifications for their own", async ({
      open,
      later,
      key,
    }) => {
      const direct = await newDatabase(server);
      const pooler = await startPoolerWith(server, 'pool_mode = transaction', 'default_pool_size = 3');
      later(pooler.stop);
      for (let wave = 0; wave < 5; wave++) {
        const clients = Array.from({ length: 12 }, () => open(at(inDatabase(pooler, direct))));
        await Promise.all(clients.map((locks) => locks.acquire(`${key}-${wave}`, { shared: true })));
        expect(await sql(direct, ADVISORY_LOCKS)).toEqual([]);
        await Promise.all(clients.map((locks) => locks.close()));
      }
    });

    test("in transaction mode, a notification during the statements of a pool's hook proves nothing", async ({
      open,
      later,
      key,
    }) => {
      const direct = await newDatabase(server);
      const pooler = await startPoolerWith(server, 'pool_mode = transaction');
      later(pooler.stop);
      for (let count = 0; count < 12; count++) {
        const pool = poolAt(later, inDatabase(pooler, direct));
        pool.on('connect', async (client) => {
          for (let step = 0; step < 5; step++) await client.query('SELECT pg_sleep(0.005)').catch(() => {});
        });
        await open(over(pool)).acquire(key, { shared: true });
        expect(await sql(direct, ADVISORY_LOCKS)).toEqual([]);
      }
    });

    test('a listen whose first connection ends as it is checked is opened again', async ({
      open,
      later,
      key,
    }) => {
      const direct = await newDatabase(server);
      let ended: Promise<unknown[]>;
      // The main pool's first statement is the one that looks for the listener's lock.
      const onConnect = () => {
        ended ??= sql(
          direct,
          `SELECT pg_terminate_backend(pid, ${PATIENT_MS}) FROM (${ADVISORY_LOCKS}) AS listeners`,
        );
        return ended;
      };
      const { locks, reports } = listening(
        open,
        over(poolAt(later, direct, { onConnect }), { listen: direct }),
      );
      await locks.acquire(key);
      expect([await ended, reports]).toEqual([[true], []]);
      await eventually(async () => expect(await sql(direct, ADVISORY_LOCKS)).toHaveLength(1));
    });

    test('a holder that polls still renews while the application holds its whole pool', async ({
      open,
      later,
      key,
    }) => {
      const pooler = await startPooler(server);
      later(pooler.stop);
      const pool = poolAt(later, pooler.url, { max: 1 });
      const lease = await open(over(pool)).acquire(key);
      const taken = await pool.connect();
      later(() => taken.release());
      await lease.renew();
      expect(await lease.release()).toBe(true);
    });

    test('a listen that leads to another database is reported', async ({ open, key }) => {
      const { locks, reports } = listening(open, at(server.url, { listen: await newDatabase(server) }));
      await handOver(open(at()), locks, key);
      expect(reports).toEqual([expect.stringContaining('another database')]);
    });

    test("the pooler's own refusals are no outage", async ({ open, later, key }) => {
      const pooler = await startPooler(server);
      later(pooler.stop);
      await failsWith(open(at(pooler.url.replace(PASSWORD, 'mistaken'))).acquire(key), 'unauthorized');
      await failsWith(open(at(`${pooler.url}x`)).acquire(key), 'invalid', 'postgresx');
      await failsWith(
        open(at(`${pooler.url}?statement_timeout=9000`)).acquire(key),
        'invalid',
        'statement_timeout',
      );
    });

    test('a pooler that has no room is busy, which is no outage', async ({ open, later, key }) => {
      const pooler = await startPoolerWith(server, 'max_client_conn = 1');
      later(pooler.stop);
      const pool = poolAt(later, pooler.url);
      const taken = await eventually(() => pool.connect());
      later(() => taken.release());
      const locks = open(at(pooler.url), { fallback: memory() });
      await failsWith(locks.tryAcquire(key), 'queue_full', 'max_client_conn');
    });

    test('a closed client leaves no connection, though it had no wake-ups', async ({ open, later, key }) => {
      const pooler = await startPoolerWith(server, 'pool_mode = transaction', 'admin_users = herdlock');
      later(pooler.stop);
      const locks = open(at(pooler.url));
      await locks.withLock(key, () => {});
      await locks.close();
      const admin = pooler.url.replace(/postgres$/, 'pgbouncer');
      await eventually(async () => expect(await sql(admin, 'SHOW CLIENTS')).toHaveLength(1));
    });
  });
});
