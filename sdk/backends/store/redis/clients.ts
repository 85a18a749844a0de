/** The little that the store needs of Redis, over each of the two usual drivers. */
import { ignore, loadDriver, oneAtATime } from '../driver.ts';
import type { Bell } from '../store.ts';

export interface Subscriber {
  heard(message: string): void;
  closed(): void;
}

export interface Commands {
  readonly isCluster: boolean;
  /** `script` is the script's digest for EVALSHA, and its source for EVAL. */
  run(command: 'evalsha' | 'eval', script: string, key: string, values: string[]): Promise<unknown>;
  /** Sends a command that names no key. */
  send(command: string, ...values: string[]): Promise<unknown>;
  /** Opens a connection of its own, which keeps no process alive and does not come back once it has closed. */
  subscribe(channel: string, subscriber: Subscriber): Promise<Bell>;
}

interface Emitter {
  on(event: string, listener: (...values: never[]) => void): unknown;
}

interface IoRedis extends Emitter {
  isCluster?: boolean;
  stream?: { unref(): void };
  call(command: string, ...values: string[]): Promise<unknown>;
  evalsha(...values: (string | number)[]): Promise<unknown>;
  eval(...values: (string | number)[]): Promise<unknown>;
  duplicate(options: object): IoRedis;
  nodes(role: 'master'): IoRedis[];
  connect(): Promise<unknown>;
  subscribe(channel: string): Promise<unknown>;
  disconnect(): void;
}

interface NodeRedis extends Emitter {
  isOpen: boolean;
  masters?: unknown[];
  options?: { socket?: object };
  evalSha(script: string, options: object): Promise<unknown>;
  eval(script: string, options: object): Promise<unknown>;
  sendCommand(...values: unknown[]): Promise<unknown>;
  duplicate(options?: object): NodeRedis;
  connect(): Promise<unknown>;
  subscribe(channel: string, listener: (message: string) => void): Promise<unknown>;
  unref?(): void;
  destroy(): void;
}

export type AnyClient = IoRedis | NodeRedis;

const ONE_CONNECTION = { lazyConnect: true, retryStrategy: () => null, sentinelRetryStrategy: () => null };

/** ioredis rejects with "Connection is closed", and gives the cause only to its listeners. */
async function connectIoRedis(client: IoRedis, closed: () => void): Promise<void> {
  let cause: unknown;
  client.on('error', (error) => {
    cause ??= error;
  });
  client.on('end', closed);
  await client.connect().catch((error) => {
    throw cause ?? error;
  });
  // It only reports a database that cannot be selected, and then goes on in database 0.
  if (cause) throw cause;
  client.stream?.unref();
}

async function connectNodeRedis(client: NodeRedis, closed: () => void): Promise<void> {
  client.on('error', closed);
  client.unref?.();
  await client.connect();
}

function close(client: AnyClient): void {
  if ('call' in client) client.disconnect();
  else if (client.isOpen) client.destroy();
}

async function asBell(client: AnyClient, subscribing: () => Promise<unknown>): Promise<Bell> {
  try {
    await subscribing();
    return { close: () => close(client) };
  } catch (error) {
    close(client);
    throw error;
  }
}

function overIoRedis(client: IoRedis): Commands {
  return {
    isCluster: client.isCluster === true,
    run: (command, script, key, values) => client[command](script, 1, key, ...values),
    send: (command, ...values) => client.call(command, ...values),
    async subscribe(channel, { heard, closed }) {
      // A cluster passes each message to all of its nodes, so any one will do.
      if (client.isCluster) await client.call('PING');
      const copy = (client.isCluster ? (client.nodes('master')[0] as IoRedis) : client).duplicate(
        ONE_CONNECTION,
      );
      copy.on('message', (_channel: string, message: string) => heard(message));
      return asBell(copy, () => connectIoRedis(copy, closed).then(() => copy.subscribe(channel)));
    },
  };
}

function overNodeRedis(client: NodeRedis): Commands {
  const isCluster = 'masters' in client;
  return {
    isCluster,
    run: (command, script, key, values) =>
      client[command === 'eval' ? 'eval' : 'evalSha'](script, { keys: [key], arguments: values }),
    send: (...command) =>
      isCluster ? client.sendCommand(undefined, false, command) : client.sendCommand(command),
    subscribe(channel, { heard, closed }) {
      const copy = client.duplicate(
        isCluster ? {} : { socket: { ...client.options?.socket, reconnectStrategy: false } },
      );
      return asBell(copy, () => connectNodeRedis(copy, closed).then(() => copy.subscribe(channel, heard)));
    },
  };
}

export function commandsOver(client: AnyClient): Commands {
  return 'call' in client ? overIoRedis(client) : overNodeRedis(client);
}

/** A way to a server. It is the user's client, or a connection that is made whenever there is none. */
export interface Source {
  commands(): Commands | Promise<Commands>;
  /** Closes a connection that was made here, which the next command replaces. */
  drop(): void;
}

export function sourceOver(client: AnyClient): Source {
  const commands = commandsOver(client);
  return { commands: () => commands, drop: ignore };
}

interface Driver {
  Redis: new (url: string, options: object) => IoRedis;
  createClient(options: object): NodeRedis;
}

/** A driver's own reconnection would keep a finished script alive, and send commands long after their callers left. */
export function sourcesAt(url: string): (giveUpMs: number) => Source {
  const { name, driver } = loadDriver<Driver>(['ioredis', 'redis'], 'Redis', 'client');
  return (connectTimeout) => {
    let current: { client: AnyClient; commands?: Commands } | undefined;
    const drop = () => {
      const dropped = current;
      current = undefined;
      if (dropped) close(dropped.client);
    };
    const connect = oneAtATime(async () => {
      const client =
        name === 'ioredis'
          ? new driver.Redis(url, {
              ...ONE_CONNECTION,
              connectTimeout,
              enableReadyCheck: false,
              disconnectTimeout: 0,
            })
          : driver.createClient({ url, socket: { connectTimeout, reconnectStrategy: false } });
      const made: typeof current = { client };
      const closed = () => current === made && drop();
      current = made;
      try {
        await ('call' in client ? connectIoRedis(client, closed) : connectNodeRedis(client, closed));
      } catch (error) {
        closed();
        throw error;
      }
      made.commands = commandsOver(client);
      return made.commands;
    });
    return { commands: () => current?.commands ?? connect(), drop };
  };
}
