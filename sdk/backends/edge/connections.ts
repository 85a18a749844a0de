import type { ChannelReply } from '../../../src/leasing/transport.ts';
import type { Endpoint } from './endpoint.ts';
import type { Http } from './http.ts';
import type { Sockets } from './sockets.ts';

/** An acquire that waits, as the budget for connections sees it. */
export interface Waiter {
  /** Waits in the key's queue, and calls `onRoom` as it gets a connection. It returns nothing if there is no room. */
  waitOnKey(onRoom?: () => void): Promise<ChannelReply | undefined>;
  /** Asks for the key without waiting. */
  tryKey(): Promise<ChannelReply>;
  /** Tells the call that it waits for a connection. It must call `wake` if it is abandoned. */
  waitingInClient(wake: () => void): void;
}

/** What the calls of one client have in common, beyond what a Worker allows. */
export interface Pool {
  /** Notes a use of the key. It returns whether the key was used so lately that it is worth a socket. */
  repeats(key: string): boolean;
  /** For each key, the try over HTTP that later calls of this client must not overtake. */
  tries: Map<string, Promise<ChannelReply>>;
  wait(key: string, waiter: Waiter): Promise<ChannelReply>;
  renewInBatch(key: string, id: string, dueAtMs: number): Promise<ChannelReply>;
  cancelRenewal(id: string): void;
  close(): void;
}

/** One client's connections to one deployment. */
export interface Connections {
  http: Http;
  sockets: Sockets;
  pool?: Pool;
}

/** It returns nothing where calls cannot share connections. */
export type Pooling = (endpoint: Endpoint) => Connections | undefined;
