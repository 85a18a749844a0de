/** The little that the store needs of Redis, over each of the two usual drivers. */
import { ignore, loadDriver } from '../driver.ts';
import type { Settings, TcpAddress } from './url.ts';

/** One of a driver's clients. */
export interface Client {
  readonly isCluster: boolean;
  /** What the driver puts before each key. */
  readonly keyPrefix: string;
  /** It is absent unless the client leads to one fixed port. */
  readonly endpoint: TcpAddress | undefined;
  /** Whether the driver would keep a command to itself for now, and hide why it cannot connect. */
  isConnecting(): boolean;
  /** `script` is the script's digest for EVALSHA, and its source for EVAL. */
  run(command: 'evalsha' | 'eval', script: string, keys: string[], values: string[]): Promise<unknown>;
  /** Sends a command that names no key. */
  send(command: string, ...values: string[]): Promise<unknown>;
  /** Makes a client with the same settings, which is not yet connected. */
  copy(): Client;
  /** The connection keeps no process alive, and does not come back once it has closed. */
  connect(closed: () => void): Promise<void>;
  subscribe(channels: string[], heard: (message: string) => void): Promise<unknown>;
  close(): void;
}

interface Emitter {
  on(event: string, listener: (...values: never[]) => void): unknown;
}

interface NodeAddress {
  host?: string;
  port?: number;
  path?: string;
  tls?: unknown;
}

interface IoRedis extends Emitter {
  isCluster?: boolean;
  status: string;
  options: NodeAddress & { db?: number; keyPrefix?: string; sentinels?: unknown; Connector?: unknown };
  stream?: { unref(): void };
  call(command: string, ...values: string[]): Promise<unknown>;
  evalsha(...values: (string | number)[]): Promise<unknown>;
  eval(...values: (string | number)[]): Promise<unknown>;
  duplicate(options: object): IoRedis;
  nodes(role: 'master'): IoRedis[];
  connect(): Promise<unknown>;
  subscribe(...channels: string[]): Promise<unknown>;
  disconnect(): void;
}

interface NodeRedis extends Emitter {
  isOpen: boolean;
  isReady?: boolean;
  /** Clusters and sentinels show their prefix nowhere else. */
  _keyPrefix?: unknown;
  options?: { socket?: NodeAddress };
  evalSha(script: string, options: object): Promise<unknown>;
  eval(script: string, options: object): Promise<unknown>;
  sendCommand(...values: unknown[]): Promise<unknown>;
  duplicate(options?: object): NodeRedis;
  connect(): Promise<unknown>;
  subscribe(channels: string[], listener: (message: string) => void): Promise<unknown>;
  unref?(): void;
  destroy(): unknown;
}

export type DriverClient = IoRedis | NodeRedis;

/** A driver's own reconnection would keep a finished script alive, and send commands long after their callers left. */
const ONE_CONNECTION = {
  lazyConnect: true,
  retryStrategy: () => null,
  sentinelRetryStrategy: () => null,
  enableReadyCheck: false,
  disconnectTimeout: 0,
};

function endpointOf({
  host = 'localhost',
  port = 6379,
  path,
  tls,
}: NodeAddress = {}): TcpAddress | undefined {
  return path ? undefined : { host, port, isTls: Boolean(tls) };
}

function overIoRedis(client: IoRedis): Client {
  const { options, isCluster = false } = client;
  // ioredis rejects with "Connection is closed", and gives the cause only to its listeners.
  let cause: unknown;
  const explain = (error: unknown) => Promise.reject(cause ?? error);
  return {
    isCluster,
    keyPrefix: String(options.keyPrefix ?? ''),
    endpoint: isCluster || options.sentinels || options.Connector ? undefined : endpointOf(options),
    isConnecting() {
      if (isCluster) return false;
      // A lazy client connects at its first command, and this stands for one.
      if (client.status === 'wait') client.connect().catch(ignore);
      return client.status !== 'ready' && client.status !== 'end';
    },
    run: (command, script, keys, values) => client[command](script, keys.length, ...keys, ...values),
    send: (command, ...values) => client.call(command, ...values).catch(explain),
    // A cluster passes each message to all of its nodes, so any one will do for a subscription.
    copy: () =>
      overIoRedis((isCluster ? (client.nodes('master')[0] as IoRedis) : client).duplicate(ONE_CONNECTION)),
    async connect(closed) {
      client.on('error', (error) => {
        cause ??= error;
      });
      client.on('end', closed);
      await client.connect().catch(explain);
      // It only reports a database that cannot be selected, perhaps too late, and then goes on in database 0.
      if (options.db) await client.call('SELECT', String(options.db));
      if (cause) throw cause;
      client.stream?.unref();
    },
    subscribe(channels, heard) {
      client.on('message', (_channel: string, message: string) => heard(message));
      return client.subscribe(...channels);
    },
    close: () => client.disconnect(),
  };
}

function overNodeRedis(client: NodeRedis): Client {
  const [isCluster, isSentinel] = ['masters' in client, 'getMasterNode' in client];
  const isSingle = !isCluster && !isSentinel;
  const route = isCluster ? [undefined, false] : isSentinel ? [false] : [];
  const socket = client.options?.socket;
  return {
    isCluster,
    keyPrefix: String(client._keyPrefix ?? ''),
    endpoint: isSingle ? endpointOf(socket) : undefined,
    isConnecting: () => isSingle && client.isOpen && !client.isReady,
    run: (command, script, keys, values) =>
      client[command === 'eval' ? 'eval' : 'evalSha'](script, { keys, arguments: values }),
    send: (...command) => client.sendCommand(...route, command),
    copy: () =>
      overNodeRedis(client.duplicate(isSingle ? { socket: { ...socket, reconnectStrategy: false } } : {})),
    async connect(closed) {
      let cause: unknown;
      client.on('error', (error) => {
        cause ??= error;
        closed();
      });
      client.unref?.();
      await client.connect().catch((error) => {
        throw cause ?? error;
      });
    },
    subscribe: (channels, heard) => client.subscribe(channels, heard),
    close: () => void (client.isOpen && client.destroy()),
  };
}

export function clientOver(client: DriverClient): Client {
  return 'call' in client ? overIoRedis(client) : overNodeRedis(client);
}

interface RedisDriver {
  default: new (options: object) => IoRedis;
  createClient(options: object): NodeRedis;
}

/** Returns a function that makes a client, which is not yet connected. */
export function clientsAt({ socket, tls, db, name, ...login }: Settings): (connectTimeout: number) => Client {
  const loaded = loadDriver<RedisDriver>(['ioredis', 'redis'], 'Redis', 'client');
  const { driver } = loaded;
  return (connectTimeout) =>
    clientOver(
      loaded.name === 'ioredis'
        ? new driver.default({
            ...ONE_CONNECTION,
            ...socket,
            ...login,
            tls,
            db,
            connectionName: name,
            connectTimeout,
          })
        : driver.createClient({
            ...login,
            database: db,
            name,
            socket: { ...socket, ...tls, tls: tls !== undefined, connectTimeout, reconnectStrategy: false },
          }),
    );
}
