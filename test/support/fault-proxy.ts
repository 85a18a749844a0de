import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/**
 * - `pass`: bytes flow both ways.
 * - `refuse`: every connection is reset, open ones too. The port stays ours, so attempts are counted.
 * - `silent`: connections stay open and new ones are accepted, but nothing crosses, not even a close.
 *   What was sent meanwhile arrives once the mode is `pass` again, as it does when a partition heals.
 * - `no-replies`: like `silent`, but only on the way back. The service still hears every request.
 * - `html`: open connections are reset, and each request gets a page: a gateway's 502, unless `set` is passed another.
 * - `no-upgrades`: HTTP passes, but a new WebSocket's handshake is never answered.
 */
export type Fault = 'pass' | 'refuse' | 'silent' | 'no-replies' | 'html' | 'no-upgrades';

const BAD_GATEWAY = {
  status: 502,
  body: '<html><body><h1>502 Bad Gateway</h1></body></html>',
  headers: [] as string[],
};

/**
 * A loopback TCP proxy in front of `target` (a `serve()`, say): give clients its `url`.
 *
 * `set(fault)` changes what it does, and `cut()` resets the open connections once.
 * `freeze()` makes the open connections silent for good, as a NAT that has forgotten them does.
 * `counts` has the connections accepted, those still open, and the bytes from and to clients.
 * `requests` has the line of each HTTP request that clients sent, such as `GET /healthz`, in any mode.
 */
export async function faultProxy(target: { port: number }) {
  let fault: Fault = 'pass';
  let page = BAD_GATEWAY;
  const counts = { connections: 0, open: 0, bytesUp: 0, bytesDown: 0 };
  const requests: string[] = [];
  const links = new Set<{ flush(): void; reset(): void; isFrozen?: boolean }>();

  const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    counts.connections++;
    counts.open++;
    client.on('error', () => {}).on('close', () => counts.open--);
    client.on('data', (chunk) => {
      counts.bytesUp += chunk.length;
      const line = /^((?:GET|POST) \S+) HTTP\/1\.1\r\n/.exec(chunk.toString('latin1'))?.[1];
      if (line) requests.push(line);
    });
    if (fault === 'refuse') client.resetAndDestroy();
    else if (fault === 'html') answerWithPage(client);
    else forward(client);
  });

  function answerWithPage(client: Socket) {
    const link = { flush: () => fault === 'html' || client.destroy(), reset: () => client.destroy() };
    links.add(link);
    client.once('data', () => {
      const head = [
        `HTTP/1.1 ${page.status} Refused`,
        `Content-Length: ${page.body.length}`,
        'Connection: close',
        ...page.headers,
      ];
      client.end([...head, '', page.body].join('\r\n'));
    });
    client.on('end', () => client.end()).on('close', () => links.delete(link));
  }

  function forward(client: Socket) {
    const service = connect({ port: target.port, host: '127.0.0.1', allowHalfOpen: true, noDelay: true });
    service.on('error', () => {});
    client.prependListener('data', (chunk) => {
      link.isFrozen ||= fault === 'no-upgrades' && /^upgrade: websocket/im.test(chunk.toString('latin1'));
    });
    const lanes = [
      lane(client, service, () => fault !== 'silent' && !link.isFrozen),
      lane(
        service,
        client,
        () => (fault === 'pass' || fault === 'no-upgrades') && !link.isFrozen,
        (bytes) => {
          counts.bytesDown += bytes;
        },
      ),
    ];
    const link = {
      isFrozen: false,
      flush() {
        for (const flush of lanes) flush();
      },
      reset() {
        if (!client.destroyed) client.resetAndDestroy();
        service.destroy();
      },
    };
    links.add(link);
    for (const socket of [client, service]) {
      socket.on('close', () => client.destroyed && service.destroyed && links.delete(link));
    }
  }

  function cut() {
    for (const link of links) link.reset();
  }

  server.listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  return {
    url: `http://127.0.0.1:${port}`,
    port,
    counts,
    requests,
    cut,
    freeze() {
      for (const link of links) link.isFrozen = true;
    },
    set(next: Fault, nextPage?: Partial<typeof page>) {
      fault = next;
      page = { ...BAD_GATEWAY, ...nextPage };
      if (next === 'refuse' || next === 'html') cut();
      else for (const link of links) link.flush();
    },
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      cut();
      await closed;
    },
  };
}

/** One direction of a connection. Gives a function that delivers whatever was held back, in order. */
function lane(from: Socket, to: Socket, isOpen: () => boolean, onDelivered?: (bytes: number) => void) {
  const held: (() => void)[] = [];
  function flush() {
    if (isOpen()) for (const deliver of held.splice(0)) deliver();
  }
  function carry(deliver: () => void) {
    held.push(() => to.destroyed || deliver());
    flush();
  }
  from.on('data', (chunk) =>
    carry(() => {
      onDelivered?.(chunk.length);
      to.write(chunk);
    }),
  );
  from.on('end', () => carry(() => to.end()));
  from.on('close', () => carry(() => to.destroySoon()));
  return flush;
}
