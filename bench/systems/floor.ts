// The client of workers/floor.ts. It excludes nobody, so it runs only where nobody contends.
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { WebSocket } from 'ws';
import { urlOf } from '../rig/address.ts';
import { keyByKey, type System } from './system.ts';

async function ask(socket: WebSocket, message: string): Promise<string> {
  socket.send(message);
  return String((await once(socket, 'message'))[0]);
}

const floor = (name: string, query: string): System => ({
  name,
  server: 'floor',
  async connect(endpoint, { newKeys }) {
    const agent = new Agent({ keepAlive: true });
    const sockets = new Map<string, WebSocket>();
    const urlFor = (path: string, key: string) =>
      `${urlOf(endpoint)}/${path}?key=${encodeURIComponent(key)}${query}`;

    async function post(path: string, key: string): Promise<string> {
      const [response] = await once(request(urlFor(path, key), { method: 'POST', agent }).end(), 'response');
      if (response.statusCode !== 200) throw new Error(`The floor answered ${response.statusCode}.`);
      return text(response);
    }

    async function open(key: string): Promise<WebSocket> {
      const socket = new WebSocket(urlFor('socket', key), { perMessageDeflate: false });
      sockets.set(key, socket);
      await once(socket, 'open');
      return socket;
    }

    return {
      acquire: keyByKey(async (key) => {
        const socket = newKeys ? undefined : (sockets.get(key) ?? (await open(key)));
        const write = () => (socket ? ask(socket, 'write') : post('write', key));
        await write();
        return write;
      }),
      herd: {
        async share(key, compute) {
          const socket = await open(key);
          if ((await ask(socket, 'join')) === 'done') return;
          await compute();
          await ask(socket, 'broadcast');
        },
        waiting: async (key) => Number(await post('waiting', key)),
      },
      close() {
        agent.destroy();
        for (const socket of sockets.values()) socket.close(1000);
      },
    };
  },
});

export const floorSystems: System[] = [floor('floor', ''), floor('floor-alarm', '&alarm')];
