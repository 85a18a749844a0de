import { text } from '../../protocol/fields.ts';
import { MAX_MESSAGE_BYTES, MAX_OWNER_BYTES } from '../../protocol/limits.ts';
import { LockError } from '../../protocol/lock-error.ts';
import { parseJson, prefix } from '../../protocol/requests.ts';
import { type Field, optional, parse, record } from '../../protocol/schema.ts';
import { quote } from '../../protocol/text.ts';

export const busyKeysQuery = record({ prefix: optional(prefix), owner: optional(text(0, MAX_OWNER_BYTES)) });

export class TooLarge extends Error {
  constructor() {
    super(`The body is over ${MAX_MESSAGE_BYTES} bytes. Send less.`);
  }
}

/** Reads a JSON body, whatever its content type says. It stops reading at the limit. */
export async function readBody<T>(request: Request, schema: Field<T>): Promise<T> {
  if (Number(request.headers.get('content-length')) > MAX_MESSAGE_BYTES) throw new TooLarge();
  // Strict, since replacing bad bytes would make different keys the same.
  const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });
  let text = '';
  let bytes = 0;
  try {
    for await (const chunk of request.body ?? []) {
      bytes += chunk.byteLength;
      if (bytes > MAX_MESSAGE_BYTES) break;
      text += decoder.decode(chunk, { stream: true });
    }
    if (bytes <= MAX_MESSAGE_BYTES) text += decoder.decode();
  } catch {
    throw new LockError('invalid', 'The body is cut short or is not UTF-8. Send JSON encoded as UTF-8.');
  }
  if (bytes > MAX_MESSAGE_BYTES) throw new TooLarge();
  return parse(schema, parseJson(text, 'The body'), 'The body');
}

/** Reads the query by hand, because `URLSearchParams` replaces bad bytes where it should refuse them. */
export function readQuery<T>(request: Request, schema: Field<T>): T {
  const fields = new Map<string, string>();
  for (const pair of new URL(request.url).search.slice(1).split('&').filter(Boolean)) {
    const [rawName = '', ...rest] = pair.split('=');
    const name = decode(rawName, 'The query');
    if (fields.has(name)) throw new LockError('invalid', `The query has ${quote(name)} twice. Give it once.`);
    fields.set(name, decode(rest.join('='), `The query's ${quote(name)}`));
  }
  return parse(schema, Object.fromEntries(fields), 'The query');
}

function decode(text: string, name: string): string {
  try {
    return decodeURIComponent(text.replaceAll('+', ' '));
  } catch {
    throw new LockError(
      'invalid',
      `${name} is not percent-encoded UTF-8. Encode it with encodeURIComponent.`,
    );
  }
}
