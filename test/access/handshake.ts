import { WebSocket } from 'ws';

/** The HTTP status that an upgrade gets: 101 if the socket opens. */
export function handshake(url, key, headers, protocols = [], route = 'socket') {
  const socket = new WebSocket(`${url}/v1/${route}?${new URLSearchParams({ key })}`, protocols, { headers });
  return new Promise((resolve, reject) => {
    socket.on('open', () => resolve(101));
    socket.on('unexpected-response', (_, response) => resolve(response.statusCode));
    socket.on('error', reject);
  }).finally(() => socket.terminate());
}
