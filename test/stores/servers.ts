// Real database servers on loopback, from the packages that .ci/fetch-databases unpacks.
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { reservePort } from '../support/reserve-port.ts';

const TOOLS = fileURLToPath(new URL('../../.tools/databases', import.meta.url));
const run = promisify(execFile);

/** CI never skips: a missing server fails there. */
export const hasServers = existsSync(TOOLS) || Boolean(process.env.CI);

export type Product = 'postgres' | 'mysql' | 'redis' | 'memcached';
export const PASSWORD = 'open-sesame';

export interface Server {
  port: number;
  url: string;
  pid(): number;
  version(): Promise<string>;
  /** Ends it as a crash would. Its files stay. */
  kill(): Promise<void>;
  /** Starts it again, on the same port. */
  start(): Promise<void>;
  stop(): Promise<void>;
}

export interface Place {
  /** Where the packages are unpacked. */
  root: string;
  /** The server's own folder. Its `data` is a copy of what `initialise` made. */
  folder: string;
  port: number;
}

export interface Recipe {
  initialise?(place: Place): string[];
  command(place: Place): string[];
  /** What it prints once it takes connections. */
  ready: RegExp;
  /** A signal that ends it at once, with any children. */
  signal?: NodeJS.Signals;
  url(port: number): string;
}

/** Postgres and PgBouncer refuse to run as root. */
const user = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined;

export function postgresProgram(root: string, name: string): string {
  const versions = join(root, 'usr/lib/postgresql');
  return join(versions, readdirSync(versions)[0] as string, 'bin', name);
}

export function written(folder: string, name: string, text: string): string {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

const SMALL_INNODB = ['--innodb-buffer-pool-size=64M', '--innodb-use-native-aio=0'];

/** HERDLOCK_TEST_MYSQL names the folder of a MySQL installation, which the tests then use in place of MariaDB. */
export const MYSQL_FOLDER = process.env.HERDLOCK_TEST_MYSQL;

function mysqlCommand({ root, folder }: Place, program: string): string[] {
  const [path, base] = MYSQL_FOLDER
    ? [`${MYSQL_FOLDER}/bin/mysqld`, MYSQL_FOLDER]
    : [`${root}/usr/${program}`, `${root}/usr`];
  const own = MYSQL_FOLDER ? ['--mysqlx=0'] : ['--innodb-log-file-size=16M'];
  return [path, '--no-defaults', `--basedir=${base}`, `--datadir=${folder}/data`, ...SMALL_INNODB, ...own];
}

export const RECIPES: Record<Product, Recipe> = {
  postgres: {
    initialise: ({ root, folder }) => [
      postgresProgram(root, 'initdb'),
      ...['--pgdata', `${folder}/data`, '--username=herdlock', '--no-sync', '--no-locale', '--encoding=UTF8'],
      ...['--auth=password', `--pwfile=${written(folder, 'password', PASSWORD)}`, '--wal-segsize=4'],
    ],
    command: ({ root, folder, port }) => [
      postgresProgram(root, 'postgres'),
      ...['-D', `${folder}/data`, '-p', `${port}`, '-h', '127.0.0.1', '-k', '', '-N', '400', '--jit=off'],
    ],
    ready: /ready to accept connections/,
    signal: 'SIGQUIT',
    url: (port) => `postgres://herdlock:${PASSWORD}@127.0.0.1:${port}/postgres`,
  },
  mysql: {
    initialise: (place) => [
      ...mysqlCommand(place, 'bin/mariadb-install-db'),
      ...[MYSQL_FOLDER ? '--initialize-insecure' : '--skip-test-db', '--skip-name-resolve'],
    ],
    command: (place) => [
      ...mysqlCommand(place, 'sbin/mariadbd'),
      ...[`--port=${place.port}`, '--bind-address=127.0.0.1', `--socket=${place.folder}/socket`],
      ...['--skip-name-resolve', '--max-connections=600'],
      `--init-file=${written(
        place.folder,
        'init.sql',
        `CREATE DATABASE IF NOT EXISTS app;
        CREATE USER IF NOT EXISTS herdlock IDENTIFIED BY '${PASSWORD}';
        GRANT ALL ON *.* TO herdlock WITH GRANT OPTION;\n`,
      )}`,
    ],
    ready: /ready for connections/,
    url: (port) =>
      `mysql://herdlock:${PASSWORD}@127.0.0.1:${port}/app${MYSQL_FOLDER ? '?allowPublicKeyRetrieval=true' : ''}`,
  },
  redis: {
    command: ({ root, folder, port }) => [
      // HERDLOCK_TEST_REDIS names another server's program, such as Valkey's.
      process.env.HERDLOCK_TEST_REDIS ?? `${root}/usr/bin/redis-server`,
      ...[
        '--port',
        `${port}`,
        '--bind',
        '127.0.0.1',
        '--dir',
        folder,
        '--save',
        '',
        '--requirepass',
        PASSWORD,
      ],
    ],
    ready: /Ready to accept connections/,
    url: (port) => `redis://:${PASSWORD}@127.0.0.1:${port}`,
  },
  memcached: {
    command: ({ root, port }) => [`${root}/usr/bin/memcached`, '-l', '127.0.0.1', '-p', `${port}`, '-t', '1'],
    // It prints nothing, so the port is tried instead.
    ready: /^/,
    url: (port) => `memcached://127.0.0.1:${port}`,
  },
};

const running = new Set<() => void>();
const folders = new Set<string>();
process.on('exit', () => {
  for (const killNow of running) killNow();
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

async function untilListening(port: number, child: ChildProcess): Promise<void> {
  while (child.exitCode === null) {
    const socket = connect(port, '127.0.0.1');
    const isOpen = await once(socket, 'connect').then(
      () => true,
      () => false,
    );
    socket.destroy();
    if (isOpen) return;
    await sleep(20);
  }
}

/** Root's checkout may be closed to other users, and then the server gets a copy of the programs. */
async function programsFor(folder: string): Promise<string> {
  if (!existsSync(TOOLS)) throw new Error('There are no database servers. Run .ci/fetch-databases.');
  const isOpen = await run('test', ['-x', `${TOOLS}/usr/bin/memcached`], user).then(
    () => true,
    () => false,
  );
  if (isOpen) return TOOLS;
  // Only `usr` is copied, because other tests may be making or renaming templates beside it.
  await run('cp', ['-a', join(TOOLS, 'usr'), folder]);
  await run('chmod', ['-R', 'a+rX', join(folder, 'usr')]);
  return folder;
}

export function spawnOptions({ root, folder }: Place) {
  const libraries = readdirSync(join(root, 'usr/lib')).filter((name) => name.includes('-linux-'));
  const LD_LIBRARY_PATH = libraries.map((name) => join(root, 'usr/lib', name)).join(':');
  return { ...user, cwd: folder, env: { PATH: process.env.PATH, LD_LIBRARY_PATH } };
}

export async function giveToUser(path: string): Promise<void> {
  if (user) await run('chown', ['-R', `${user.uid}:${user.gid}`, path]);
}

/** Making a data folder takes seconds, so the first is kept and copied. */
async function makeData(name: string, recipe: Recipe, place: Place): Promise<void> {
  const [data, template] = [
    join(place.folder, 'data'),
    join(TOOLS, `empty-${name}${MYSQL_FOLDER ? '-other' : ''}`),
  ];
  if (!recipe.initialise) return;
  if (existsSync(template)) {
    await run('cp', ['-a', template, data]);
    return giveToUser(data);
  }
  const [program, ...flags] = recipe.initialise(place);
  await run(program as string, flags, spawnOptions(place));
  const copy = `${template}.${basename(place.folder)}`;
  await run('cp', ['-a', data, copy]);
  // Another test may have got there first.
  await rename(copy, template).catch(() => rm(copy, { recursive: true }));
}

export async function launch(
  name: string,
  recipe: Recipe,
  flags: string[],
  parent = tmpdir(),
): Promise<Server> {
  const folder = mkdtempSync(join(parent, `herdlock-${name}-`));
  folders.add(folder);
  await giveToUser(folder);
  const place = { root: await programsFor(folder), folder, port: await reservePort() };
  await makeData(name, recipe, place);
  let child: ChildProcess;
  let closed: Promise<unknown>;
  const killNow = () => child.kill(recipe.signal ?? 'SIGKILL');

  async function start(): Promise<void> {
    const [program, ...usual] = recipe.command(place);
    child = spawn(program as string, [...usual, ...flags], spawnOptions(place));
    running.add(killNow);
    closed = once(child, 'close');
    let output = '';
    const said = new Promise<void>((resolve) => {
      const hear = (text = '') => {
        output = (output + text).slice(-4000);
        if (recipe.ready.test(output)) resolve();
      };
      for (const stream of [child.stdout, child.stderr]) stream?.setEncoding('utf8').on('data', hear);
      hear();
    });
    await Promise.race([said.then(() => untilListening(place.port, child)), closed]);
    if (child.exitCode !== null) throw new Error(`${name} did not start: ${await closed.then(() => output)}`);
  }

  async function kill(): Promise<void> {
    killNow();
    await closed;
    running.delete(killNow);
  }

  async function version(): Promise<string> {
    const { stdout } = await run(recipe.command(place)[0] as string, ['--version'], spawnOptions(place));
    return /\d+(\.\d+)+/.exec(stdout)?.[0] ?? 'unknown';
  }

  await start();
  const stop = () => kill().then(() => rm(folder, { recursive: true, force: true }));
  return {
    port: place.port,
    url: recipe.url(place.port),
    pid: () => child.pid as number,
    version,
    kill,
    start,
    stop,
  };
}

/** `flags` go on the server's command line. Its user is `herdlock`, with `PASSWORD`, and its folder is in `parent`. */
export function startServer(product: Product, flags: string[] = [], parent?: string): Promise<Server> {
  return launch(product, RECIPES[product], flags, parent);
}

export function urlOf(product: Product, port: number): string {
  return RECIPES[product].url(port);
}

/** These spare a test the wait for the disk. A killed server still loses nothing, since its host lives on. */
export const NO_SYNC: Record<Product, string[]> = {
  postgres: ['-F'],
  mysql: ['--innodb-flush-log-at-trx-commit=2'],
  redis: [],
  memcached: [],
};

/** PgBouncer in front of a Postgres server, pooling by transaction. */
export function startPooler(postgres: Server): Promise<Server> {
  const settings = ({ folder, port }: Place) => `[databases]
postgres = host=127.0.0.1 port=${postgres.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = plain
auth_file = ${written(folder, 'users.txt', `"herdlock" "${PASSWORD}"\n`)}
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
`;
  const command = (place: Place) => [
    `${place.root}/usr/sbin/pgbouncer`,
    written(place.folder, 'pgbouncer.ini', settings(place)),
  ];
  return launch('pgbouncer', { command, ready: /process up/, url: RECIPES.postgres.url }, []);
}
