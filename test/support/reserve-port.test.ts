import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { BELOW_EPHEMERAL, reservePort } from './reserve-port.ts';

async function listenOn(port) {
  const server = createServer().listen(port, '127.0.0.1');
  onTestFinished(() => server.close());
  await once(server, 'listening');
  return server.address().port;
}

test.runIf(process.platform === 'linux')('the system never picks a reserved port for a socket', async () => {
  const firstEphemeral = Number.parseInt(readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8'), 10);
  expect(BELOW_EPHEMERAL[1], 'ip_local_port_range starts too low').toBeLessThanOrEqual(firstEphemeral);
  expect(await reservePort()).toBeLessThan(firstEphemeral);
});

test('a server can listen on a reserved port', async () => {
  const port = await reservePort();
  expect(await listenOn(port)).toBe(port);
});

test('another process passes over a reserved port, and its own reservation does not keep it alive', async () => {
  const port = await reservePort();
  const script = `import { reservePort } from '${new URL('./reserve-port.ts', import.meta.url)}';
    let port = ${port};
    process.stdout.write(String(await reservePort(() => port++)));`;
  const flags = ['--input-type=module', '--eval', script];
  const { stdout } = await promisify(execFile)(process.execPath, flags, { timeout: 30_000 });
  expect(Number(stdout)).toBeGreaterThan(port);
});

test('a port that a server has is refused', async () => {
  const port = await listenOn(0);
  await expect(reservePort(() => port)).rejects.toThrow('No free port');
});
