/** Copies a response as it is written, and turns the copy into what `once` stores, and that into a replay. */
import { isSendable } from '../../../../src/protocol/fields.ts';
import { MAX_VALUE_BYTES } from '../../../../src/protocol/limits.ts';
import type { HttpReply } from '../answers.ts';
import { notKept } from './problems.ts';

/** It has no `body`, which is in base64, if the response could not be kept whole. */
export type StoredResponse = { status: number; headers: Record<string, string>; body?: string };

/** These describe the result. Any other header may hold a credential, or belong to one exchange. */
const SAFE_HEADER =
  /^(content-(type|language|encoding|disposition|location|range|security-policy)|x-content-type-options|location|link|etag|last-modified|cache-control|expires|vary)$/;
/** 408 and 429 ask the caller to send the same request again, as a 5xx does. */
const invitesRetry = (status: number) => status >= 500 || status === 408 || status === 429;

export class Recording {
  readonly #hungUp: AbortSignal;
  readonly #moreHeaders: string[];
  readonly #headers: Record<string, string> = {};
  #status: number | undefined;
  #declaredLength: number | undefined;
  /** One character for each byte. It stops growing once it is too large to store. */
  #body = '';
  #ending: 'complete' | 'cut off' | 'failed' | undefined;

  constructor(hungUp: AbortSignal, moreHeaders: string[]) {
    this.#hungUp = hungUp;
    this.#moreHeaders = moreHeaders.map((name) => name.toLowerCase());
  }

  /** Only the first call counts. */
  begin(status: number, headers: Iterable<[string, unknown]>): void {
    if (this.#status !== undefined || this.#ending) return;
    this.#status = status;
    for (const [given, value] of headers) {
      const name = given.toLowerCase();
      if (name === 'content-length') this.#declaredLength = Number(value);
      if (SAFE_HEADER.test(name) || this.#moreHeaders.includes(name))
        this.#headers[name] = [value].flat().join(', ');
    }
  }

  write(chunk: Uint8Array | string): void {
    if (this.#ending || this.#body.length >= MAX_VALUE_BYTES) return;
    const bytes = typeof chunk === 'string' ? new TextEncoder().encode(chunk) : chunk;
    for (const byte of bytes.subarray(0, MAX_VALUE_BYTES)) this.#body += String.fromCharCode(byte);
  }

  /** A stream's writer may stop early when its caller hangs up, and only a declared length can show that it did not. */
  end(how: 'whole' | 'streamed'): void {
    const isSure = how === 'whole' || !this.#hungUp.aborted || this.#body.length === this.#declaredLength;
    this.#ending ??= isSure ? 'complete' : 'cut off';
  }

  /** A response that breaks because its caller has gone is no failure of the work, which must not run again. */
  fail(isOwnFault = !this.#hungUp.aborted): void {
    this.#ending ??= isOwnFault || this.#status === undefined ? 'failed' : 'cut off';
  }

  /** Returns nothing if the next request should run the handler again. */
  toStored(): StoredResponse | undefined {
    const status = this.#status;
    if (status === undefined || invitesRetry(status) || this.#ending === 'failed') return undefined;
    const whole = { status, headers: this.#headers, body: btoa(this.#body) };
    if (this.#ending === 'complete' && isSendable(whole)) return whole;
    const { location } = this.#headers;
    const brief = { status, headers: location ? { location } : ({} as HttpReply['headers']) };
    return isSendable(brief) ? brief : { status, headers: {} };
  }
}

export function replayOf({ status, headers, body }: StoredResponse): HttpReply {
  const marked = { ...headers, 'idempotent-replayed': 'true' };
  if (body === undefined) return notKept(status, marked);
  return { status, headers: marked, body: Uint8Array.from(atob(body), (each) => each.charCodeAt(0)) };
}
