import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import type { Server } from 'node:net';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { builtFile } from '../../sdk/extras/testing/installation.ts';
import { serviceVariables } from '../../sdk/extras/testing/manifest.ts';
import { messageOf } from '../../src/protocol/lock-error.ts';
import { config, KEY_FOLDER, WORKER_FILE } from './config.ts';
import { dropAlarmsIfTooMany } from './drop-alarms.ts';

const CONFIG_FILE = 'workerd.capnp';

export interface Workerd {
  pid: number | undefined;
  /** The port once it accepts requests; nothing if it ends before that. */
  listening: Promise<number | undefined>;
  /** Its exit code, the signal that ended it, or why it could not be run. */
  ended: Promise<string>;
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
  openFileLimit: number;
  claim: Server;
}): Workerd {
  mkdirSync(KEY_FOLDER, { recursive: true, mode: 0o700 });
  const variables = {
    ...serviceVariables(options.token),
    OPEN_FILE_LIMIT: String(options.openFileLimit),
    ALARMS_DROPPED: String(dropAlarmsIfTooMany(options.openFileLimit)),
  };
  writeFileSync(CONFIG_FILE, config(Object.keys(variables)));
  // workerd inherits the claim, so that the folder stays taken if it outlives this process. On Windows
  // it cannot outlive it.
  const inherited = process.platform === 'win32' ? [] : [descriptorOf(options.claim)];
  const child = spawn(
    options.binary,
    [
      'serve',
      CONFIG_FILE,
      `--import-path=${dirname(builtFile(WORKER_FILE))}`,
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
    ended: once(child, 'exit').then(([code, signal]) => signal ?? `exit code ${code}`, messageOf),
    // On SIGTERM workerd waits for every socket to close. There is nothing to flush: whatever a client
    // has been told is on disk already.
    stop: () => child.kill('SIGKILL'),
  };
}
