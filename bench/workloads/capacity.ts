// What many leases cost `herdlock serve`. It speaks the socket's protocol itself, so the figures are the server's alone.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { WebSocket } from 'ws';
import { serve } from '../../test/support/serve.ts';
import type { Figures } from '../results.ts';
import { TOKEN } from '../rig/address.ts';
import { nowMs } from './cycles.ts';
import type { Workload } from './workload.ts';

const BATCH = 1000;
const TTL_MS = 600_000;

type Service = Awaited<ReturnType<typeof serve>>;
interface Lease {
  link: number;
  key: string;
  id?: string;
}

/** Sends the op for each lease, a frame at a time, and returns the replies. The socket is left open. */
async function sendAll({ url }: Service, op: string, status: string, leases: Lease[]): Promise<Lease[]> {
  const socket = new WebSocket(`${url}/v1/socket`, { headers: { authorization: `Bearer ${TOKEN}` } });
  await once(socket, 'open');
  socket.on('error', () => {});
  const replies: (Lease & { status: string })[] = [];
  socket.on('message', (data) => replies.push(...JSON.parse(String(data))));
  while (replies.length < leases.length) {
    const batch = leases.slice(replies.length, replies.length + BATCH);
    const until = replies.length + batch.length;
    socket.send(
      JSON.stringify(batch.map(({ link, key, id }) => ({ link, key, id, op, ref: 1, ttlMs: TTL_MS }))),
    );
    while (replies.length < until) await once(socket, 'message');
  }
  const wrong = replies.find((reply) => reply.status !== status);
  if (wrong) throw new Error(`${op} of "${wrong.key}" got ${wrong.status}.`);
  return replies;
}

const residentMiB = ({ pid }: Service) => Number(execFileSync('ps', ['-o', 'rss=', '-p', `${pid}`])) / 1024;

/** Takes `count` leases, kills the service, starts it again and renews them all. */
export function heldLeases(count: number): Workload['run'] {
  return async ({ endpoint, key }): Promise<Figures> => {
    const options = { token: TOKEN, dataDir: join(endpoint.folder, key.replace(/\W/g, '-')) };
    let service = await serve(options);
    try {
      const wanted = Array.from({ length: count }, (_, link) => ({ link, key: `order:${link}` }));
      const startMs = nowMs();
      const leases = await sendAll(service, 'acquire-for-me', 'locked', wanted);
      const allAnsweredMs = nowMs() - startMs;
      const beforeMiB = residentMiB(service);
      await service.kill();

      const killedMs = nowMs();
      service = await serve(options);
      await sendAll(service, 'renew', 'renewed', leases.slice(-1));
      const firstAnswerMs = nowMs() - killedMs;
      await sendAll(service, 'renew', 'renewed', leases);
      return { allAnsweredMs, firstAnswerMs, memoryMiB: Math.max(beforeMiB, residentMiB(service)) };
    } finally {
      await service.stop();
    }
  };
}
