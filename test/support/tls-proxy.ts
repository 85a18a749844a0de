import { once } from 'node:events';
import { request } from 'node:http';
import { createSecureServer } from 'node:http2';
import { connect } from 'node:net';
import { pipeline } from 'node:stream';
import { onTestFinished } from 'vitest';
import { makeCertificate } from './certificates.ts';

/**
 * A proxy that ends TLS in front of the service, as Cloudflare does. It offers HTTP/2, with WebSockets over it, and
 * HTTP/1.1. `upgrades` counts the sockets of HTTP/1.1 that it has passed on, and `sessions` the connections of HTTP/2.
 */
export async function tlsProxy(target: { port: number }) {
  const { key, cert, certFile } = makeCertificate();
  const counts = { upgrades: 0, sessions: 0 };
  const options = { key, cert, allowHTTP1: true, settings: { enableConnectProtocol: true } };
  const onwards = ({ url, headers }, method, added = {}) => {
    const plain = Object.fromEntries(Object.entries(headers).filter(([name]) => name[0] !== ':'));
    return { host: '127.0.0.1', port: target.port, path: url, method, headers: { ...plain, ...added } };
  };
  const server = createSecureServer(options, (incoming, response) => {
    const passed = request(onwards(incoming, incoming.method), (reply) =>
      reply.pipe(response.writeHead(reply.statusCode)),
    );
    incoming.pipe(passed.on('error', () => response.destroy()));
  });
  server.on('connect', (incoming) => {
    const client = incoming.stream.on('error', () => {});
    const passed = request(onwards(incoming, 'GET', { connection: 'Upgrade', upgrade: 'websocket' }));
    passed.on('upgrade', ({ headers }, service) => {
      if (client.destroyed) return service.destroy();
      client.respond({ 'sec-websocket-accept': headers['sec-websocket-accept'] });
      service.on('error', () => {}).pipe(client, { end: false });
      client.on('close', () => service.destroy()).pipe(service);
    });
    passed.on('error', () => client.destroy()).end();
  });
  server.on('upgrade', (incoming, client) => {
    counts.upgrades++;
    const service = connect(target.port, '127.0.0.1');
    const headers = Object.entries(incoming.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    service.write(`GET ${incoming.url} HTTP/1.1\r\n${headers.join('')}\r\n`);
    pipeline(client, service, client, () => {});
  });
  server.on('session', () => counts.sessions++);
  const connections = new Set();
  server.on('connection', (connection) => connections.add(connection));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const connection of connections) connection.destroy();
  });
  const { port } = server.address();
  return { port, url: `https://127.0.0.1:${port}`, certFile, counts };
}
