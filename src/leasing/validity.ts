import type { Held } from '../protocol/messages.ts';

/** A call gives up, however long it may wait, once this many grants have run out before it could use them. */
export const MAX_EXPIRED_GRANTS = 10;

export const DRIFT_MARGIN_MS = 20;
const DRIFT_MARGIN_SHARE = 0.05;

/**
 * Until when a lease surely lasts, on the client's own clock. The key counts `validForMs` from when it
 * received the message, which cannot be before it was sent, so no two clocks are compared.
 */
export function validUntil(sentAtMs: number, { validForMs }: Held): number {
  return sentAtMs + validForMs * (1 - DRIFT_MARGIN_SHARE) - DRIFT_MARGIN_MS;
}
