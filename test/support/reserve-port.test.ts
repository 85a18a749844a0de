import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { reservePort, tryReserve } from './reserve-port.ts';

async function listenOn(port) {
  const server = createServer().listen(port, '127.0.0.1');
  onTestFinished(() => server.close());
  await once(server, 'listening');
  return server.address().port;
}

test.runIf(process.platform === 'linux')('the system never picks a reserved port for a socket', async () => {
  const firstEphemeral = Number.parseInt(readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8'), 10);
  const ports = await Promise.all(Array.from({ length: 50 }, reservePort));
  expect(Math.max(...ports), 'net.ipv4.ip_local_port_range starts too low').toBeLessThan(firstEphemeral);
});

test('a server can listen on a reserved port, but another process cannot reserve it', async () => {
  const port = await reservePort();
  const script = `import { tryReserve } from '${new URL('./reserve-port.ts', import.meta.url)}';
    process.stdout.write(String(await tryReserve(${port})));`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script]);
  expect(stdout).toBe('false');
  expect(await listenOn(port)).toBe(port);
});

test('a port that a server has is not reserved', async () => {
  expect(await tryReserve(await listenOn(0))).toBe(false);
});
