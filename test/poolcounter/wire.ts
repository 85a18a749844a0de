import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished } from 'vitest';
import { CLI } from '../support/serve.ts';

/** A PoolCounter client, closed when the test ends. Its strings have one character for each byte. */
export async function dial({ host, port }) {
  const socket = connect({ host, port, noDelay: true }).setEncoding('latin1');
  onTestFinished(() => void socket.destroy());
  await once(socket, 'connect');
  let unread = '';
  socket.on('error', () => {});
  socket.on('data', (text) => {
    unread += text;
  });

  const write = (text) => new Promise((written) => socket.write(text, 'latin1', written));

  /** The next reply, which ends with `end`. */
  async function read(end = '\n') {
    while (!unread.includes(end)) await once(socket, 'data');
    const reply = unread.slice(0, unread.indexOf(end) + end.length);
    unread = unread.slice(reply.length);
    return reply.trimEnd();
  }

  async function ask(line, end = '\n') {
    await write(`${line}\n`);
    return read(end);
  }

  /** `STATS FULL`, by name: the counters as numbers, the rest as text. */
  async function stats() {
    const lines = (await ask('STATS FULL', '\n\n')).split('\n').map((line) => line.split(': '));
    return Object.fromEntries(lines.map(([name, text]) => [name, /^\d+$/.test(text) ? Number(text) : text]));
  }

  return {
    socket,
    write,
    read,
    ask,
    stats,
    unread: () => unread,
    hangUp: () => once(socket.destroy(), 'close'),
    /** Sends an acquire, and resolves when the server has queued it. */
    async queue(line) {
      const monitor = await dial({ host, port });
      const before = (await monitor.stats()).waiting_workers;
      await write(`${line}\n`);
      await expect.poll(async () => (await monitor.stats()).waiting_workers).toBe(before + 1);
    },
  };
}

/** The built `herdlock poolcounter` in front of `service`, killed when the test ends. */
export async function startGateway(service, ...flags) {
  const child = spawn(process.execPath, [CLI, 'poolcounter', '--port', '0', '--json', ...flags], {
    env: { ...process.env, HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token },
  });
  const exited = once(child, 'close');
  const kill = (signal = 'SIGKILL') => {
    child.kill(signal);
    return exited;
  };
  onTestFinished(async () => void (await kill()));
  let log = '';
  child.stderr.on('data', (text) => {
    log += text;
  });
  const [announced] = await Promise.race([once(child.stdout, 'data'), exited]);
  if (typeof announced === 'number') throw new Error(`exit ${announced}: ${log}`);
  return { ...JSON.parse(announced), kill, log: () => log };
}
