import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { median } from '../statistics.ts';
import type { Address } from './address.ts';
import { forkScript } from './programs.ts';
import type { Question } from './proxy-process.ts';

const ECHOES = 7;

export type DelayProxy = ReturnType<typeof startProxy>;

export function startProxy(roundTripMs: number) {
  const script = forkScript<Question>(new URL('proxy-process.ts', import.meta.url));
  const before = (target: Address) => script.ask<Address>({ do: 'listen', target, roundTripMs });
  return {
    /** Returns an address at which `target` is a round trip away. */
    before,
    messages: () => script.ask<number>({ do: 'count' }),
    /** Times echoes through the proxy: the first, which also connects, and the median of the others. */
    async measure(): Promise<{ firstMs: number; roundTripMs: number }> {
      const echo = createServer({ noDelay: true }, (socket) => socket.pipe(socket));
      await once(echo.listen(0, '127.0.0.1'), 'listening');
      const address = await before({ host: '127.0.0.1', port: (echo.address() as AddressInfo).port });
      let sentMs = performance.now();
      const socket = connect({ ...address, noDelay: true });
      const times: number[] = [];
      while (times.length <= ECHOES) {
        socket.write('.');
        await once(socket, 'data');
        times.push(performance.now() - sentMs);
        sentMs = performance.now();
      }
      await once(socket.end(), 'close');
      echo.close();
      return { firstMs: times[0] as number, roundTripMs: median(times.slice(1)) };
    },
    stop: script.stop,
  };
}
