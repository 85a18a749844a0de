import type { Socket } from 'node:net';
import { GatewayClient, type GatewayContext } from './client.ts';
import { type Acquire, type ClientCommand, parseCommand } from './commands.ts';
import type { KeyOrder } from './key-order.ts';
import { Lines } from './lines.ts';

/** How many of one connection's commands may stand in line ahead of other connections'. */
const MAX_PENDING = 8;
/** How long an acquire is worth sending after its client stopped sending, as `nc` does while it still reads. */
const ABANDONED_AFTER_MS = 1000;

/**
 * Turns one socket's bytes, and its end, into steps in the order of their keys.
 *
 * No step ever waits for the socket. A client that sends faster than it reads is simply not read from, so
 * it fills its own buffers and holds up nobody.
 */
export class GatewayConnection {
  /** Resolves when the socket has ended and its locks are free. */
  readonly over: Promise<void>;
  readonly #socket: Socket;
  readonly #context: GatewayContext;
  readonly #order: KeyOrder;
  readonly #client: GatewayClient;
  readonly #lines = new Lines();
  readonly #pending: ClientCommand[] = [];
  #lastStep: Promise<unknown> = Promise.resolve();
  #state: 'open' | 'ended' | 'leaving' = 'open';
  #onOver = () => {};

  constructor(socket: Socket, context: GatewayContext, order: KeyOrder) {
    this.#socket = socket;
    this.#context = context;
    this.#order = order;
    this.#client = new GatewayClient(context, (line) => this.#send(`${line}\n`));
    this.over = new Promise((resolve) => {
      this.#onOver = resolve;
    });
    socket.on('data', (bytes: Buffer) => {
      this.#lines.push(bytes);
      this.#read();
    });
    socket.on('drain', () => this.#read());
    socket.on('end', () => {
      if (this.#state === 'open') this.#state = 'ended';
      this.#read();
    });
    socket.on('error', () => this.#leave());
    socket.on('close', () => this.#leave());
  }

  #read(): void {
    if (this.#state === 'leaving') return;
    while (this.#pending.length < MAX_PENDING && !this.#socket.writableNeedDrain) {
      const line = this.#lines.shift();
      if (line === undefined) {
        if (this.#state === 'ended') this.#leave();
        else this.#socket.resume();
        return;
      }
      this.#schedule(parseCommand(line));
    }
    this.#socket.pause();
  }

  #schedule(command: ClientCommand): void {
    const arrivedAtMs = performance.now();
    const keys = this.#keysOf(command);
    this.#pending.push(command);
    this.#lastStep = this.#order.add(keys, this.#lastStep, async () => {
      await this.#run(command, performance.now() - arrivedAtMs);
      const wasFull = this.#pending.length === MAX_PENDING;
      this.#pending.shift();
      // Not at once, or a flood of commands that need no network would keep the event loop to itself.
      if (wasFull) setImmediate(() => this.#read());
    });
  }

  #keysOf(command: ClientCommand): string[] {
    if (command.type === 'acquire') return [command.key];
    if (command.type !== 'release') return [];
    // Which lock is the newest may depend on replies that are still to come.
    const certain = this.#pending.length === 0 && !this.#client.waiting;
    return certain ? this.#client.keys.slice(-1) : this.#possibleKeys();
  }

  #possibleKeys(): string[] {
    const asked = this.#pending.flatMap((command) => (command.type === 'acquire' ? [command.key] : []));
    return [...new Set([...this.#client.keys, ...asked])];
  }

  async #run(command: ClientCommand, delayMs: number): Promise<void> {
    if (command.type === 'release') return this.#client.release();
    if (command.type === 'stats') return this.#send(this.#context.stats.report(command.name));
    if (command.type === 'unknown') return this.#send('ERROR BAD_COMMAND\n');
    const refusal = this.#client.refusal();
    if (refusal || command.type === 'bad-acquire') return this.#send(`${refusal ?? 'ERROR BAD_SYNTAX'}\n`);
    return this.#acquire(command, delayMs);
  }

  async #acquire(request: Acquire, delayMs: number): Promise<void> {
    // Otherwise clients that give up and come back would make a busy key's line longer without end.
    if (this.#state !== 'open' && delayMs > ABANDONED_AFTER_MS) return this.#send('TIMEOUT\n');
    return this.#client.acquire({ ...request, waitMs: Math.max(0, request.waitMs - delayMs) });
  }

  #send(text: string): void {
    const { counters } = this.#context.stats;
    if (!this.#socket.writable) counters.failed_sends++;
    else this.#socket.write(text, (error) => error && counters.failed_sends++);
  }

  #leave(): void {
    if (this.#state === 'leaving') return;
    this.#state = 'leaving';
    const drop = (key: string) => this.#order.add([key], this.#lastStep, () => this.#client.drop(key));
    void Promise.all([this.#lastStep, ...this.#possibleKeys().map(drop)]).then(() => {
      this.#socket.end();
      this.#onOver();
    });
  }
}
