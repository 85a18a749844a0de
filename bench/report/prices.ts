// The built `LockObject` runs inside a wrapper that counts what Cloudflare bills, over 1,000 cycles on one key, or
// 200 with `keepMs`. A put, a delete, `deleteAll` and each change of the alarm count as one row, and an SQL statement
// as the rows that it reports. Requests are HTTP calls, socket handshakes and alarms.

import type { Usage } from '../results.ts';

/** Cloudflare's list prices for Durable Objects, in dollars a million. A second awake is billed at 128 MB. */
export const PRICE = { row: 1, request: 0.15, socketMessage: 0.15 / 20, awakeSecond: 1.6 };

/** What a million such cycles cost, without their time awake. */
export function dollarsFor({ rows, requests, socketMessages }: Usage): number {
  return rows * PRICE.row + requests * PRICE.request + socketMessages * PRICE.socketMessage;
}
