import { execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { gunzipSync } from 'node:zlib';
import { startServer as startDatabase } from '../../test/stores/servers.ts';
import { reservePort } from '../../test/support/reserve-port.ts';
import { serve } from '../../test/support/serve.ts';
import { type Address, TOKEN, urlOf } from './address.ts';
import { startBareWorkerd, type WorkerName } from './bare-workerd.ts';
import { findProgram, type Program, startProgram, TOOLS } from './programs.ts';

export interface Server extends Address {
  /** Of a program that is not in package.json, by its name. */
  versions?: Record<string, string>;
  stop(): Promise<void>;
}

const HOST = '127.0.0.1';
const START_MS = 20_000;

const freeAddress = async (): Promise<Address> => ({ host: HOST, port: await reservePort() });

async function listening(program: Program, address: Address): Promise<Server> {
  const deadlineMs = performance.now() + START_MS;
  for (;;) {
    await sleep(50);
    program.ended.throwIfAborted();
    const socket = connect(address);
    try {
      await once(socket, 'connect');
      return { ...address, stop: program.stop };
    } catch (error) {
      if (performance.now() > deadlineMs) throw error;
    } finally {
      socket.destroy();
    }
  }
}

const versionIn = (text: unknown) => /\d+\.\d+\.\d+/.exec(String(text))?.[0] ?? 'unknown';
const versionOf = (path: string) => versionIn(execFileSync(path, ['--version']));

async function redis(folder: string, durability: string[]): Promise<Server> {
  const path = findProgram('redis-server');
  const address = await freeAddress();
  const args = ['--bind', HOST, '--port', `${address.port}`, '--dir', folder, '--save', '', ...durability];
  return { ...(await listening(startProgram(path, args), address)), versions: { Redis: versionOf(path) } };
}

async function etcd(folder: string): Promise<Server> {
  const path = findProgram('etcd');
  const address = await freeAddress();
  const peer = urlOf(await freeAddress());
  const program = startProgram(path, [
    `--data-dir=${join(folder, 'data')}`,
    `--listen-client-urls=${urlOf(address)}`,
    `--advertise-client-urls=${urlOf(address)}`,
    `--listen-peer-urls=${peer}`,
    `--initial-advertise-peer-urls=${peer}`,
    `--initial-cluster=default=${peer}`,
  ]);
  return { ...(await listening(program, address)), versions: { etcd: versionOf(path) } };
}

async function poolcounterd(): Promise<Server> {
  // Its port is fixed, so it gets a loopback address of its own.
  const address = { host: `127.${randomInt(1, 255)}.${randomInt(1, 255)}.${randomInt(1, 255)}`, port: 7531 };
  const path = findProgram('poolcounterd');
  // It has no flag for its version.
  const changelog = join(
    path.startsWith(TOOLS) ? join(TOOLS, 'poolcounter') : '/',
    'usr/share/doc/poolcounter/changelog.Debian.gz',
  );
  const version = versionIn(existsSync(changelog) && gunzipSync(readFileSync(changelog)));
  const server = await listening(startProgram(path, ['-l', address.host]), address);
  return { ...server, versions: { poolcounterd: version } };
}

async function bareWorkerd(worker: WorkerName, folder: string): Promise<Server> {
  const address = await freeAddress();
  return listening(startBareWorkerd(worker, folder, address), address);
}

/** Its data is under `TOOLS`, because the scratch folder is closed to the user that it may run as. */
async function database(product: 'postgres' | 'mysql' | 'memcached', name: string): Promise<Server> {
  const { port, stop, version } = await startDatabase(product, [], TOOLS);
  return { host: HOST, port, stop, versions: { [name]: await version() } };
}

const starters = {
  async serve(dataDir: string): Promise<Server> {
    const { port, stop } = await serve({ token: TOKEN, dataDir });
    return { host: HOST, port, stop };
  },
  redis: (folder: string) => redis(folder, []),
  'redis-fsync': (folder: string) => redis(folder, ['--appendonly', 'yes', '--appendfsync', 'always']),
  postgres: () => database('postgres', 'Postgres'),
  mysql: () => database('mysql', 'MariaDB'),
  memcached: () => database('memcached', 'Memcached'),
  etcd,
  poolcounterd,
  workerd: (folder: string) => bareWorkerd('service', folder),
  floor: (folder: string) => bareWorkerd('floor', folder),
  counting: (folder: string) => bareWorkerd('counting', folder),
};

export type ServerName = keyof typeof starters;

/** Starts a server on loopback, with its data in a new folder under `scratch`. */
export function startServer(name: ServerName, scratch: string): Promise<Server> {
  const folder = join(scratch, name);
  mkdirSync(folder);
  return starters[name](folder);
}
