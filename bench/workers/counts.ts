/** What the counting worker has seen since it started. */
export interface Counts {
  /** Rows written by any object: puts, deletes, changes of an alarm, and the rows of SQL statements. */
  rows: number;
  /** HTTP requests, socket handshakes and alarms. */
  requests: number;
  socketMessages: number;
  constructions: number;
}
