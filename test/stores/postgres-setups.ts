// Databases, users, replicas and poolers for the Postgres tests.
import { chmodSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { fileURLToPath } from 'node:url';
import pg from 'pg';
import { postgres } from '../../sdk/postgres.ts';
import { PATIENT_MS } from '../support/lock-test.ts';
import { launch, PASSWORD, postgresProgram, RECIPES, spawnOptions, written } from './servers.ts';

const root = fileURLToPath(new URL('../../.tools/databases', import.meta.url));
let lastNumber = 0;

export const program = (name) => postgresProgram(root, name);
export const toolEnvironment = () => spawnOptions({ root, folder: tmpdir(), port: 0 }).env;
export const over = (pool, options = {}) => postgres({ pool, timeoutMs: PATIENT_MS, ...options });

/** Runs statements on a connection of their own, and gives the first column of the last. */
export async function sql(url, text) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    const results = await client.query({ text, rowMode: 'array' });
    return [results]
      .flat()
      .at(-1)
      .rows.map(([first]) => first);
  } finally {
    await client.end();
  }
}

/** The login is given field by field, since a pool hides a `password` that it is given so. */
export function poolAt(later, url, options = {}) {
  const { hostname: host, port, username: user, pathname, searchParams } = new URL(url);
  const login = { host, port, user, password: PASSWORD, database: pathname.slice(1) };
  const pool = new pg.Pool({ ...login, ...Object.fromEntries(searchParams), ...options });
  later(() => pool.end());
  return pool;
}

/** Gives the superuser's URL of an empty database. */
export async function newDatabase(server) {
  const name = `shop${++lastNumber}`;
  await sql(server.url, `CREATE DATABASE ${name}`);
  return server.url.replace(/postgres$/, name);
}

/** `mayCreate` lets the user make schemas in that database, as its owner could. */
export async function newUser(url, { mayCreate = false } = {}) {
  const name = `user${++lastNumber}`;
  await sql(url, `CREATE USER ${name} PASSWORD '${PASSWORD}'`);
  if (mayCreate) await sql(url, `GRANT CREATE ON DATABASE ${new URL(url).pathname.slice(1)} TO ${name}`);
  return { name, url: url.replace('herdlock:', `${name}:`) };
}

/** A streaming replica of the primary. */
export function startReplica(primary) {
  const command = (place) => [
    'sh',
    '-c',
    '[ -d data ] || "$1" -d "$2" -D data -R -N -c fast; shift 2; exec "$@"',
    ...['sh', postgresProgram(place.root, 'pg_basebackup'), primary.url],
    ...RECIPES.postgres.command(place),
  ];
  const recipe = { ...RECIPES.postgres, initialise: undefined, command, ready: /ready to accept read.only/ };
  return launch('replica', recipe, ['-F']);
}

/** A server that has this certificate, and takes no connection without TLS. */
export function startWithTls({ key, certFile }) {
  const command = (place) => {
    const keyFile = written(place.folder, 'key.pem', key);
    const rules = written(place.folder, 'hba.conf', 'hostssl all all 127.0.0.1/32 md5\n');
    chmodSync(keyFile, 0o644);
    // Postgres wants a key that is its own user's alone.
    return [
      ...['sh', '-c', 'install -m 600 key.pem own.pem; exec "$@"', 'sh', ...RECIPES.postgres.command(place)],
      ...[
        '--ssl=on',
        `--ssl_cert_file=${certFile}`,
        `--ssl_key_file=${place.folder}/own.pem`,
        `--hba_file=${rules}`,
      ],
    ];
  };
  return launch('postgres', { ...RECIPES.postgres, command }, ['-F']);
}

/** PgBouncer with these lines among its settings. Like Neon's proxy, it makes up its clients' process ids. */
export function startPoolerWith(server, ...lines) {
  const settings = ({ folder, port }) => `[databases]
* = host=127.0.0.1 port=${server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = plain
auth_file = ${written(folder, 'users.txt', `"herdlock" "${PASSWORD}"\n`)}
${lines.join('\n')}
`;
  const command = (place) => [
    `${place.root}/usr/sbin/pgbouncer`,
    written(place.folder, 'pgbouncer.ini', settings(place)),
  ];
  return launch('pgbouncer', { command, ready: /process up/, url: RECIPES.postgres.url }, []);
}
