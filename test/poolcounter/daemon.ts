import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { dial } from './wire.ts';

const PROGRAM = fileURLToPath(new URL('../../.tools/poolcounterd', import.meta.url));

export const hasDaemon = existsSync(PROGRAM);

/** The real poolcounterd. Its port is fixed, so each gets a loopback address of its own. */
export async function startDaemon() {
  const address = { host: `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`, port: 7531 };
  // A daemon on every interface would answer here too, and its locks are someone's real ones.
  const probe = createServer().listen(address);
  await once(probe, 'listening');
  await once(probe.close(), 'close');
  // Node's pipes are sockets, and given a socket as its input the daemon does not open its own.
  const child = spawn(PROGRAM, ['-l', address.host], { stdio: ['ignore', 'ignore', 'inherit'] });
  const exited = once(child, 'exit');
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await exited;
  });
  await expect.poll(() => dial(address)).toBeDefined();
  expect(child.exitCode).toBeNull();
  return address;
}
