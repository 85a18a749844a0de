import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { keyByKey, type System, WAIT_MS } from './system.ts';

const MAX_QUEUE = 10_000;

/** The daemon answers one command at a time, with one short line in one write. */
async function ask(socket: Socket, command: string, expected: RegExp): Promise<string> {
  socket.write(`${command}\n`);
  const reply = String((await once(socket, 'data'))[0]).trim();
  if (!expected.test(reply)) throw new Error(`poolcounterd answered "${reply}" to "${command}".`);
  return reply;
}

async function countWaiting(socket: Socket): Promise<number> {
  const reply = await ask(socket, 'STATS waiting_workers', /^waiting_workers: \d+$/);
  return Number(reply.split(' ')[1]);
}

export const poolcounterd: System = {
  name: 'poolcounterd',
  server: 'poolcounterd',
  async connect({ host, port }, { callers = 1 }) {
    const all: Socket[] = [];
    async function open(): Promise<Socket> {
      const socket = connect({ host, port, noDelay: true });
      all.push(socket);
      // Only an answer shows that the connection has left the daemon's short accept queue.
      await countWaiting(socket);
      return socket;
    }
    // A connection can wait for only one lock, so each lock borrows one.
    const idle: Socket[] = [];
    while (idle.length < callers) idle.push(await open());

    async function acquire(command: string, key: string, limit: number, expected: RegExp) {
      const socket = idle.pop() ?? (await open());
      const reply = await ask(socket, `${command} ${key} ${limit} ${MAX_QUEUE} ${WAIT_MS / 1000}`, expected);
      const release = async () => {
        if (reply === 'LOCKED') await ask(socket, 'RELEASE', /^RELEASED$/);
        idle.push(socket);
      };
      return { reply, release };
    }

    return {
      acquire: keyByKey(async (key, limit) => (await acquire('ACQ4ME', key, limit, /^LOCKED$/)).release),
      herd: {
        async share(key, compute) {
          const { reply, release } = await acquire('ACQ4ANY', key, 1, /^(LOCKED|DONE)$/);
          if (reply === 'LOCKED') await compute();
          await release();
        },
        async waiting() {
          const socket = idle.pop() ?? (await open());
          const count = await countWaiting(socket);
          idle.push(socket);
          return count;
        },
      },
      close() {
        for (const socket of all) socket.destroy();
      },
    };
  },
};
