/**
 * What a database must do in order to keep locks. It knows nothing of their rules. It keeps one log for each key,
 * puts the entries that clients add in order, and stamps each with its clock. Every client that cares about a key
 * replays that log through `step`, so all of them come to the same holders, and no write ever conflicts.
 */

/** One atomic round trip to a key's log. */
export interface Exchange {
  /** The name of the log: 32 characters of base64url. */
  log: string;
  /** The position of the last entry that the client has, or 0. */
  since: number;
  /**
   * Printable ASCII, to add at the clock's time in µs. A log that is ahead of the clock goes on from its last position,
   * at the clock's pace. With `null`, nothing is stored.
   */
  entry: string | null;
  /** Whether the entry asks for the key. */
  acquires?: boolean;
  /** The wake-up connections to test. Those that are not open are reported as dead, and recorded in the new entry. */
  ask: string[];
  /** The wake-up connections to notify, once the new entry is durable. */
  notify: Notification[];
  /** The log must last at least this long after the new entry. */
  keepMs: number;
  /** What `keepMs` would be for the leases alone, if it is longer for the key's records. */
  keepLeasesMs?: number;
}

/** The exchange that reads all of a log, and does nothing else. */
export function wholeLog(log: string): Exchange {
  return { log, since: 0, entry: null, ask: [], notify: [], keepMs: 0 };
}

/** An exchange rejects with this if the server has forgotten leases, and their holders must hear of that first. */
export class Postponed extends Error {
  /** What a read would have returned. Nothing was stored. */
  readonly page: string;
  readonly forMs: number;

  constructor(page: string, forMs: number) {
    super('The server has forgotten some leases.');
    this.page = page;
    this.forMs = forMs;
  }
}

export interface Notification {
  wakeUp: string;
  /** The notification should carry the entries after this position. One that carries none makes its client read. */
  since: number;
}

export interface Compaction {
  log: string;
  /** Nothing changes unless the log has an entry at this position, and its snapshot is older. */
  position: number;
  snapshot: string;
  /** The entries before this position are deleted. */
  dropBefore: number;
}

export interface Shortening {
  log: string;
  /** Nothing changes unless this is the log's last entry, since a later one may need the log for longer. */
  position: number;
  /** The log need not last beyond this time, on the store's clock. */
  untilMs: number;
}

export interface WakeUpEvents {
  /** `entries` are whole entries of the log, in order and joined by line feeds. There may be none. */
  notified(log: string, entries: string): void;
  /** The server may have lost any of its logs. */
  forgot(): void;
  /** It may be called more than once. */
  closed(): void;
}

/** A connection on which a client is woken. While it is open, it also proves that the client is alive. */
export interface WakeUpConnection {
  /** It may be called more than once. */
  close(): void;
}

/**
 * The errors that a person must put right. Any other error is taken for an outage. `read_only` is a replica or a server
 * that refuses writes: a mistake if this client has never written to it, and otherwise a failover, which is an outage.
 * `queue_full` is a server that takes no more connections, and still serves those that it has.
 */
export type LastingFault = 'invalid' | 'unauthorized' | 'forbidden' | 'read_only' | 'queue_full';

export interface Store {
  /** The longest pause between tries to open a wake-up connection, where a holder must be back soon after a restart. */
  readonly reopenWithinMs?: number;
  /** Returns a page, in the form that `readPage` describes. */
  exchange(exchange: Exchange): Promise<string>;
  /** Rejects unless the server can be written to. It changes nothing there. Without it, a read is taken for proof. */
  probe?(): Promise<unknown>;
  /** Absent where the store shortens its logs by itself. */
  compact?(compaction: Compaction): Promise<unknown>;
  /** Brings a log's end nearer. Absent where a write's page does not say how long the log is kept. */
  shorten?(shortening: Shortening): Promise<unknown>;
  /** Deletes some idle logs, and returns whether more are left. Absent where they expire by themselves. */
  sweep?(): Promise<boolean>;
  /** Gives the names of the logs, some at a time and perhaps more than once. Absent where they cannot be listed. */
  logs?(): AsyncIterable<string[]>;
  /** Returns nothing if this client can never have a wake-up connection, and so must poll. */
  openWakeUp?(name: string, events: WakeUpEvents): Promise<WakeUpConnection | undefined>;
  faultOf?(error: unknown): LastingFault | undefined;
  /** Whether an exchange failed because something other than a log has the log's name. */
  isDamage?(error: unknown): boolean;
  /** Closes the connections that the store opened itself. */
  close(): Promise<unknown>;
}

/** A notification carries no more than this. A client that is further behind reads for itself. */
export const MAX_NOTIFY_BYTES = 65_536;
