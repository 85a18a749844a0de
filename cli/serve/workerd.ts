import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import type { Server } from 'node:net';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { builtFile } from '../../sdk/local-service/installation.ts';
import { manifest, serviceVariables } from '../../sdk/local-service/manifest.ts';

const CONFIG_FILE = 'workerd.capnp';
const OBJECTS_FOLDER = 'objects';

// The values of the variables come from the environment, so that the token is in no file and no argv.
// An object's uniqueKey names its folder and seeds its ids: changing one would forget every lease.
function config(variables: string[]): string {
  const bindings = [
    ...manifest.objects.map(
      (each) => `(name = "${each.binding}", durableObjectNamespace = "${each.className}")`,
    ),
    ...variables.map((name) => `(name = "${name}", fromEnvironment = "${name}")`),
  ];
  const namespaces = manifest.objects.map(
    ({ className }) => `(className = "${className}", uniqueKey = "herdlock-${className}", enableSql = true)`,
  );
  return `# Written by "herdlock serve" at each start.
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  sockets = [(name = "http", http = (), service = "herdlock")],
  services = [
    (name = "storage", disk = (path = "${OBJECTS_FOLDER}", writable = true)),
    (name = "herdlock", worker = (
      modules = [(name = "worker.js", esModule = embed "/worker.js")],
      compatibilityDate = "${manifest.compatibilityDate}",
      compatibilityFlags = ${JSON.stringify(manifest.compatibilityFlags)},
      bindings = [${bindings.join(', ')}],
      durableObjectNamespaces = [${namespaces.join(', ')}],
      durableObjectStorage = (localDisk = "storage"),
    )),
  ],
);
`;
}

export interface Workerd {
  pid: number | undefined;
  /** The port once it accepts requests; nothing if it ends before that. */
  listening: Promise<number | undefined>;
  /** Its exit code, or the signal that ended it. */
  ended: Promise<number | NodeJS.Signals>;
  stop(): void;
}

async function reportedPort(control: Readable): Promise<number | undefined> {
  for await (const line of createInterface(control)) {
    const message = JSON.parse(line);
    if (message.event === 'listen') return message.port;
  }
  return undefined;
}

/** Node has no public way to hand a listening socket to a program that is not Node. */
function descriptorOf(server: Server): number {
  return (server as Server & { _handle: { fd: number } })._handle.fd;
}

/** Runs the service on the state in the working directory. */
export function startWorkerd(options: {
  binary: string;
  address: string;
  token: string;
  claim: Server;
}): Workerd {
  const variables = serviceVariables(options.token);
  mkdirSync(OBJECTS_FOLDER, { recursive: true, mode: 0o700 });
  writeFileSync(CONFIG_FILE, config(Object.keys(variables)));
  // workerd inherits the claim, so that the folder stays taken if it outlives this process. On Windows
  // it cannot outlive it.
  const inherited = process.platform === 'win32' ? [] : [descriptorOf(options.claim)];
  const child = spawn(
    options.binary,
    [
      'serve',
      CONFIG_FILE,
      `--import-path=${dirname(builtFile('worker.js'))}`,
      `--socket-addr=http=${options.address}`,
      '--control-fd=3',
    ],
    {
      stdio: ['ignore', 'inherit', 'inherit', 'pipe', ...inherited],
      env: { ...process.env, ...variables },
    },
  );
  return {
    pid: child.pid,
    listening: reportedPort(child.stdio[3] as Readable),
    ended: once(child, 'exit').then(([code, signal]) => code ?? signal),
    // On SIGTERM workerd waits for every socket to close. There is nothing to flush: whatever a client
    // has been told is on disk already.
    stop: () => child.kill('SIGKILL'),
  };
}
