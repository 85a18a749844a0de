import { isFailure, type Message, type Ref } from './messages.ts';
import { isRecord } from './schema.ts';

/** Returns nothing for a text that is not one of the service's messages, such as a proxy's error page. */
export function readMessage(text: string): (Message & { ref?: Ref }) | undefined {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    return undefined;
  }
  if (!isRecord(json) || typeof json.status !== 'string') return undefined;
  const { status, message, fence, ttlMs, validForMs } = json;
  if (isFailure({ status }) && typeof message !== 'string') return undefined;
  const isHeld = status === 'locked' || status === 'renewed';
  return isHeld && ![fence, ttlMs, validForMs].every(Number.isSafeInteger) ? undefined : (json as Message);
}
