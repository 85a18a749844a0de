// Two services on one folder would each grant the same key. Node has no flock, so a claim is a listening
// socket in the folder: the kernel ends it with the last process that has it open, however that dies,
// and a reused process id cannot be mistaken for it.
import { createHash, randomBytes, randomInt } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, rmSync } from 'node:fs';
import { connect, createServer, type Server } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** How long a server that was just killed gets to disappear. */
const PATIENCE_MS = 2000;

async function listen(path: string): Promise<Server> {
  const server = createServer((socket) => socket.destroy()).listen(path);
  await once(server, 'listening');
  return server;
}

async function isHeld(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    return code !== 'ECONNREFUSED' && code !== 'ENOENT';
  } finally {
    socket.destroy();
  }
}

// Everyone announces first and looks second, so of two rivals at least one sees the other.
async function claimBySocket(): Promise<Server | undefined> {
  const mine = `claim-${randomBytes(8).toString('hex')}.sock`;
  const server = await listen(mine);
  const others = readdirSync('.').filter((name) => /^claim-[0-9a-f]{16}\.sock$/.test(name) && name !== mine);
  if ((await Promise.all(others.map(isHeld))).includes(true)) {
    server.close();
    return undefined;
  }
  for (const stale of others) rmSync(stale, { force: true });
  return server;
}

// Windows keeps its pipes outside the file system, and lets only one process create each.
function claimByPipe(): Promise<Server | undefined> {
  const name = createHash('sha256').update(process.cwd().toLowerCase()).digest('hex');
  return listen(`\\\\.\\pipe\\herdlock-${name}`).catch(() => undefined);
}

/**
 * Claims the working directory, or gives nothing if it is in use. It has to be the working directory
 * because a socket's path may be only about a hundred bytes long.
 */
export async function claimWorkingDirectory(): Promise<Server | undefined> {
  const giveUpAtMs = performance.now() + PATIENCE_MS;
  do {
    const claim = await (process.platform === 'win32' ? claimByPipe() : claimBySocket());
    if (claim) return claim;
    await sleep(randomInt(10, 100));
  } while (performance.now() < giveUpAtMs);
  return undefined;
}
