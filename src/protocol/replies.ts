import { isFailure, isHeld, type KeyReport, type Message, type Ref } from './messages.ts';
import { isRecord } from './schema.ts';

/** Whether it has the shape of one of the service's messages. */
export function isMessage(json: unknown): json is Message & { ref?: Ref } {
  if (!isRecord(json) || typeof json.status !== 'string') return false;
  const { status, message, fence, ttlMs, validForMs } = json;
  if (isFailure({ status })) return typeof message === 'string';
  return !isHeld({ status }) || [fence, ttlMs, validForMs].every(Number.isSafeInteger);
}

/** Returns nothing for a text that is not one of the service's messages, such as a proxy's error page. */
export function readMessage(text: string): (Message & { ref?: Ref }) | undefined {
  try {
    const json: unknown = JSON.parse(text);
    return isMessage(json) ? json : undefined;
  } catch {
    return undefined;
  }
}

/** The report, less what its carrier added. */
export function reportIn({ holders, waiting, waiters, once, cap, rate }: KeyReport): KeyReport {
  return { holders, waiting, waiters, ...(once && { once }), ...(cap && { cap }), ...(rate && { rate }) };
}
