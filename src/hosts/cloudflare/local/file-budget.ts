/**
 * How `herdlock serve` shares out its limit on open files. workerd exits when it has no descriptor left for a
 * new connection, so a part of the limit is kept for HTTP connections, which a Worker cannot count.
 */

/** An open object has its database, that database's write-ahead log, and the log's index. */
export const FILES_PER_OBJECT = 3;
/** workerd holds two descriptors for each connection. */
export const FILES_PER_SOCKET = 2;
/** A key in use is also promised one socket. */
export const FILES_PER_KEY = FILES_PER_OBJECT + FILES_PER_SOCKET;
const WORKERD_OWN_FILES = 40;
/** One client may have 128 requests in flight, and its `fetch` keeps idle connections beside those. */
const LEAST_FILES_FOR_HTTP = 512;
const MOST_FILES_FOR_HTTP = 2048;

/** Each level is a number of descriptors, and is above the one before it. */
export interface FileBudget {
  /** The keys in use and their sockets stay within this. What is above it is for objects that come and go. */
  inUse: number;
  /** Above this, idle objects are closed without waiting for workerd to do so. */
  crowded: number;
  /** Above this, a request waits before it opens the object of a key that is not in use. */
  open: number;
  /** Above this, a request for a key in use waits too. */
  openInUse: number;
}

/** Returns a quarter of the limit within those bounds, but never more than half of it. */
function filesForHttp(limit: number): number {
  return Math.ceil(Math.min(Math.max(limit / 4, LEAST_FILES_FOR_HTTP), MOST_FILES_FOR_HTTP, limit / 2));
}

export function fileBudget(limit: number): FileBudget {
  const most = limit - filesForHttp(limit) - WORKERD_OWN_FILES;
  const leaving = (objects: number): number => most - objects * FILES_PER_OBJECT;
  return { inUse: leaving(16), crowded: leaving(8), open: leaving(4), openInUse: most };
}

export function mostKeys(limit: number): number {
  return Math.max(0, Math.floor(fileBudget(limit).inUse / FILES_PER_KEY));
}

export const HOW_TO_RAISE = 'Raise it with "ulimit -n", or with LimitNOFILE under systemd.';
