import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { type Failure, HTTP_CODES } from '../../protocol/messages.ts';
import { log, rationed } from '../../server/log.ts';

const MAX_CONNECTIONS = 32_768;
/** How many connections beyond the limit are told so at a time. Any more are closed unanswered. */
const REFUSALS_AT_ONCE = 64;
/** For the database, and for Node itself. */
const OWN_DESCRIPTORS = 48;

/** Node has already raised the limit as far as it may. */
function openFileLimit(): number {
  const report = process.report.getReport() as {
    userLimits?: { open_files: { soft: number | 'unlimited' } };
  };
  return Number(report.userLimits?.open_files.soft) || Infinity;
}

/** Returns what answers a request on a connection beyond the limit, and says whether it did. */
export function limitConnections(
  server: Server,
): (request: IncomingMessage, response: ServerResponse) => boolean {
  const room = Math.max(16, openFileLimit() - OWN_DESCRIPTORS - REFUSALS_AT_ONCE);
  const limit = Math.min(MAX_CONNECTIONS, room);
  const advice = room < MAX_CONNECTIONS ? 'Raise its limit on open files (ulimit -n)' : 'Try again later';
  // It is not `unavailable`, which would send clients to their fallback while others hold keys here.
  const failure: Failure = {
    status: 'queue_full',
    message: `The service is at its limit of ${limit} connections. ${advice}.`,
  };
  const logRefusal = rationed(log, Date.now);
  const admitted = new Set<object>();
  server.maxConnections = limit + REFUSALS_AT_ONCE;
  server.on('connection', (socket) => {
    if (admitted.size >= limit) return;
    admitted.add(socket);
    socket.on('close', () => admitted.delete(socket));
  });
  return ({ socket }, response) => {
    if (admitted.has(socket)) return false;
    logRefusal({ event: 'refused', ...failure });
    const headers = { 'content-type': 'application/json', 'cache-control': 'no-store', connection: 'close' };
    response.writeHead(HTTP_CODES.queue_full, headers).end(JSON.stringify(failure));
    return true;
  };
}
