/**
 * The types of the Web Locks API, which Node's and Workers' types may lack, and its rules for arguments.
 *
 * Where this differs from the standard, beyond what the manual says:
 * - Names: Any string will do. One that cannot be a key (empty, not well-formed, or over 1,024 bytes with the prefix)
 *   locks a key made of `-` and its hash.
 * - Over plain HTTP: A manager has one waiter for a name at the service at a time, so other clients can pass the
 *   rest. `ifAvailable` behind that waiter takes 2 s to say no.
 */
import { isRecord } from '../../../src/protocol/schema.ts';
import type { Lease } from '../../client/lease.ts';

export type Mode = 'exclusive' | 'shared';

export interface WebLockOptions {
  mode?: Mode;
  ifAvailable?: boolean;
  /** Ends the holders' leases. It is refused if others wait, because it cannot go ahead of them. */
  steal?: boolean;
  signal?: AbortSignal;
}

/** The standard `Lock`, with the `fence` and `signal` of its lease. */
export interface WebLock extends Pick<Lease, 'fence' | 'signal'> {
  readonly name: string;
  readonly mode: Mode;
}

export interface LockInfo {
  name: string;
  mode: Mode;
  clientId: string;
}

type Callback<T> = (lock: WebLock | null) => T;

/** The standard `LockManager`. */
export interface WebLockManager {
  request<T>(name: string, callback: Callback<T>): Promise<Awaited<T>>;
  request<T>(name: string, options: WebLockOptions, callback: Callback<T>): Promise<Awaited<T>>;
  /** Lists this manager's own requests. */
  query(): Promise<{ held: LockInfo[]; pending: LockInfo[] }>;
}

export interface Request extends WebLockOptions {
  name: string;
  mode: Mode;
  callback: Callback<unknown>;
}

export function notSupported(message: string): DOMException {
  return new DOMException(message, 'NotSupportedError');
}

/** Checks the arguments of `request` as the standard does, which ignores unknown options. */
export function readRequest(args: unknown[]): Request {
  const name = `${args[0]}`;
  const [options, callback] = args.length > 2 ? [args[1] ?? {}, args[2]] : [{}, args[1]];
  if (typeof callback !== 'function') throw new TypeError('callback must be a function.');
  if (!isRecord(options)) throw new TypeError('options must be an object.');
  const { mode = 'exclusive', ifAvailable, steal, signal } = options as WebLockOptions;
  if (mode !== 'exclusive' && mode !== 'shared') throw new TypeError('mode must be exclusive or shared.');
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new TypeError('signal must be an AbortSignal.');
  }

  if (name.startsWith('-')) throw notSupported('Names that start with a hyphen are reserved.');
  if (steal && (ifAvailable || mode === 'shared')) {
    throw notSupported('steal cannot go with ifAvailable or with the shared mode.');
  }
  if (signal && (steal || ifAvailable)) throw notSupported('signal cannot go with steal or ifAvailable.');
  signal?.throwIfAborted();
  return { name, mode, ifAvailable, steal, signal, callback: callback as Callback<unknown> };
}
