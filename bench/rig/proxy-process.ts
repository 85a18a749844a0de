// A TCP proxy that holds all bytes for half a round trip each way, and counts what it passes.
// It has a process of its own so that busy clients cannot stretch the delay.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import type { Address } from './address.ts';
import { answerParent } from './programs.ts';

export type Question = { do: 'listen'; target: Address; roundTripMs: number } | { do: 'count' };

/** Timers tick in whole milliseconds, so the last stretch is slept in short naps, between reads. */
const TIMER_SLACK_MS = 1.5;
const NAP_MS = 0.2;
const neverWoken = new Int32Array(new SharedArrayBuffer(4));

/** In order of time, since every delay is the same. */
const inFlight: { dueMs: number; arrive(): void }[] = [];
let oneWayMs = 0;
let messages = 0;

function deliver(): void {
  for (let next = inFlight[0]; next; next = inFlight[0]) {
    const leftMs = next.dueMs - performance.now();
    if (leftMs > TIMER_SLACK_MS) return void setTimeout(deliver, leftMs - TIMER_SLACK_MS);
    if (leftMs > 0) {
      Atomics.wait(neverWoken, 0, 0, Math.min(leftMs, NAP_MS));
      return void setImmediate(deliver);
    }
    next.arrive();
    inFlight.shift();
  }
}

function travel(arrive: () => void): void {
  if (inFlight.push({ dueMs: performance.now() + oneWayMs, arrive }) === 1) deliver();
}

function forward(from: Socket, to: Socket): void {
  from.on('data', (chunk) => {
    messages++;
    travel(() => to.write(chunk));
  });
  from.on('end', () => travel(() => to.end()));
  from.on('error', () => travel(() => to.destroy()));
}

async function listen(target: Address): Promise<Address> {
  const options = { noDelay: true, allowHalfOpen: true };
  const server = createServer({ ...options, pauseOnConnect: true }, (client) => {
    // The kernel has already accepted, so the handshake's round trip is charged before the first read.
    travel(() =>
      travel(() => {
        const upstream = connect({ ...target, ...options });
        forward(upstream, client);
        forward(client, upstream);
        client.resume();
      }),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { host: '127.0.0.1', port: (server.address() as AddressInfo).port };
}

answerParent(async (question: Question) => {
  if (question.do === 'count') return messages;
  oneWayMs = question.roundTripMs / 2;
  return listen(question.target);
});
