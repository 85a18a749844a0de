import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished } from 'vitest';
import { herdlock } from '../cli/herdlock.ts';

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
  const { child, output, ended } = herdlock(['poolcounter', '--port', '0', '--json', ...flags], {
    env: { HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token },
  });
  await Promise.race([once(child.stdout, 'data'), ended]);
  if (child.exitCode !== null) throw new Error(`exit ${child.exitCode}: ${output.stderr}`);
  const kill = async (signal = 'SIGKILL') => {
    child.kill(signal);
    return (await ended).code;
  };
  return { ...JSON.parse(output.stdout), kill, log: () => output.stderr };
}
