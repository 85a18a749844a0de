import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import type { AddressInfo, Server } from 'node:net';
import { join, resolve } from 'node:path';
import { nodeDriver } from '../sdk/backends/sqlite/driver.ts';
import type { Service } from '../src/hosts/node/service.ts';
import { messageOf } from '../src/protocol/lock-error.ts';
import { printable } from '../src/protocol/text.ts';
import { log } from '../src/server/log.ts';
import { CommandError, EXIT, exitCodeOf, UsageError } from './exit.ts';
import { readFlags, readPort } from './flags.ts';
import { readToken, readTokenFile } from './read-token.ts';
import { claimWorkingDirectory } from './serve/claim-folder.ts';
import { checkAddress, hostAndPort } from './serve/free-address.ts';
import { quoted, shellWord } from './terminal.ts';

export const help = `Usage: herdlock serve [OPTIONS]

Runs the lock service on this machine. Leases outlive a restart.

  --port N           Default 8787; 0 picks a free one
  --host ADDRESS     Default 127.0.0.1
  --data DIR         Where the locks are stored; default .herdlock
  --token-file FILE  The token that clients must show; default HERDLOCK_TOKEN,
                     else one is made and kept in DIR/token
  --json             Print nothing but lines of JSON, each with a time

Example:
  herdlock serve --port 9000 --data /var/lib/herdlock`;

/** Node's default of 511 would drop part of a herd that connects at once. The kernel may cut it. */
const BACKLOG = 4096;
const STOP_SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP'];

/** Makes the folder this process's working directory, and nobody else's. */
async function takeFolder(dataDir: string): Promise<Server> {
  let claim: Server | undefined;
  try {
    mkdirSync(dataDir, { recursive: true, mode: 0o700 });
    process.chdir(dataDir);
    claim = await claimWorkingDirectory();
  } catch (error) {
    throw new UsageError(`Cannot keep data in ${quoted(dataDir)}: ${messageOf(error)}.`);
  }
  if (claim) return claim;
  throw new CommandError(
    `${quoted(dataDir)} is in use by another "herdlock serve". Stop that, or choose another --data.`,
    EXIT.unavailable,
  );
}

async function openFolder(dataDir: string, token: string): Promise<Service> {
  // It imports node:sqlite, so it is loaded only once that is known to exist.
  const { openService } = await import('../src/hosts/node/service.ts');
  try {
    return openService(dataDir, { HERDLOCK_TOKEN: token, HERDLOCK_ORIGINS: process.env.HERDLOCK_ORIGINS });
  } catch (error) {
    throw new CommandError(`Cannot serve from ${quoted(dataDir)}. ${messageOf(error)}`, EXIT.unavailable);
  }
}

function keptToken(path: string): string {
  if (!existsSync(path)) {
    // Renamed into place, so that a crash cannot leave half a token.
    writeFileSync(`${path}.new`, `${randomBytes(24).toString('hex')}\n`, { mode: 0o600, flush: true });
    renameSync(`${path}.new`, path);
  }
  return readTokenFile(path);
}

/** Shell text that gives a token. The secret is named, never shown: this output ends up in logs. */
function bearerFor(token: string, file: string | undefined): string {
  const isBare = !file || readFileSync(file, 'utf8').replace(/\n$/, '') === token;
  if (isBare && !token.includes(',')) return file ? `$(cat ${shellWord(file)})` : '$HERDLOCK_TOKEN';
  // No short shell command reads every form of the secret, and "herdlock" may not be on the PATH.
  const self = [process.execPath, ...process.argv.slice(1, 2)].map(shellWord).join(' ');
  return `$(${self} token --prefix hello${file ? ` --token-file ${shellWord(file)}` : ''})`;
}

function greeting(url: string, dataDir: string, token: string, tokenFile: string | undefined): string {
  // A pipe cannot be read again.
  const file = tokenFile && statSync(tokenFile, { throwIfNoEntry: false })?.isFile() ? tokenFile : undefined;
  return [
    `Herdlock is serving at ${url}`,
    `Data:  ${dataDir}`,
    `Token: ${tokenFile ?? 'from HERDLOCK_TOKEN'}${file ? '' : '; the command below needs it in HERDLOCK_TOKEN'}`,
    '',
    'Take a lock for ten seconds:',
    // Other users can read a program's arguments, so the token goes through a pipe. A lease's id is a secret too.
    `  printf 'Authorization: Bearer %s' "${bearerFor(token, file)}" |`,
    `    curl -sS ${url}/v1/acquire-for-me -H @- -d '{"key":"hello"}' | sed 's/"id":"[^"]*",//'`,
  ]
    .map(printable)
    .join('\n');
}

function readOptions(args: string[]) {
  return readFlags(args, {
    port: { type: 'string', default: '8787' },
    host: { type: 'string', default: '127.0.0.1' },
    data: { type: 'string', default: '.herdlock' },
    'token-file': { type: 'string' },
    json: { type: 'boolean' },
  }).values;
}

export async function main(args: string[]): Promise<number> {
  const values = readOptions(args);
  if (!values.json) return serve(values);
  // These go to stderr, so that the first line of stdout is the one with the URL.
  const complain = (line: Record<string, unknown>) => log(line, console.error);
  // Node prints its warnings, such as the one about node:sqlite, and a crash as plain text.
  process
    .removeAllListeners('warning')
    .on('warning', ({ message }) => complain({ event: 'warning', message }));
  process.on('uncaughtException', (error) => {
    complain({ event: 'error', error: error?.stack ?? String(error) });
    process.exit(1);
  });
  return serve(values).catch((error) => {
    complain({ event: 'error', error: messageOf(error) });
    return exitCodeOf(error);
  });
}

async function serve(values: ReturnType<typeof readOptions>): Promise<number> {
  const port = readPort(values.port);
  if (values.data === '') throw new UsageError('--data is empty. Give a folder.');
  const dataDir = resolve(values.data);
  const givenToken = readToken(values['token-file']);
  const keptFile = join(dataDir, 'token');
  const tokenFile = givenToken ? values['token-file'] && resolve(values['token-file']) : keptFile;
  if (!nodeDriver()) {
    throw new CommandError(
      `"herdlock serve" needs node:sqlite, which Node ${process.versions.node} lacks. Upgrade to Node 22.13 or later. Clients can stay as they are.`,
      EXIT.unavailable,
    );
  }

  const claim = await takeFolder(dataDir);
  let service: Service | undefined;
  try {
    const host = await checkAddress(values.host, port);
    const token = givenToken ?? keptToken(keptFile);
    const stopped = new Promise((resolve) => {
      for (const signal of STOP_SIGNALS) process.on(signal, resolve);
    });
    service = await openFolder(dataDir, token);
    await once(service.server.listen(port, host, BACKLOG), 'listening');
    const reachableHost = host === '0.0.0.0' || host === '::' ? '127.0.0.1' : host;
    const url = `http://${hostAndPort(reachableHost, (service.server.address() as AddressInfo).port)}`;
    if (values.json) log({ event: 'serving', url, dataDir, tokenFile });
    else console.log(greeting(url, dataDir, token, tokenFile));
    await stopped;
    return 0;
  } finally {
    service?.stop();
    claim.close();
  }
}
