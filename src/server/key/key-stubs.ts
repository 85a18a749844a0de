import { type Failure, type KeyRequest, mayWait, type Reply } from '../../protocol/messages.ts';
import { isRecord } from '../../protocol/schema.ts';
import { log } from '../log.ts';
import type { KeyNamespace } from '../placement.ts';
import type { Rights } from '../token.ts';
import { idOfSecret } from './admission.ts';
import { KeyGateway, outlivesToken } from './key-gateway.ts';

export type { KeyNamespace };

const OBJECT_URL = 'https://lock-object/';

/** How often a request is sent to an object that fails. */
interface Retries {
  /** By the platform, which pauses between them, starts none after 10 s, and never lets a request run twice. */
  maxRetries: number;
  /** By us, for a request that failed after it may have reached the object. */
  attempts: number;
}

/** An object that moves is out of reach for some seconds, so this is as many retries as the platform allows. */
const REPEATABLE: Retries = { maxRetries: 10, attempts: 2 };
/** A repeated wait would outlast its deadline, and a restarted object would not know a repeated `settle`. */
const AT_MOST_ONCE: Retries = { ...REPEATABLE, attempts: 1 };
/** An operator's request that came late could hit the next holder or success, or follow the caller's own second try. */
const NOW_OR_NEVER: Retries = { maxRetries: 0, attempts: 1 };

/** Tells the object when the caller's token expires, since a wait or a socket may outlast it. */
export const UNTIL_HEADER = 'herdlock-until';
/** Tells the object that a socket's token forbids head starts. */
export const NO_HEAD_START_HEADER = 'herdlock-no-head-start';
/** Tells the object which secret admitted a socket. Cloudflare's logs redact a header with this word in its name. */
export const SECRET_ID_HEADER = 'herdlock-secret-id';

/** The router's way to each key's object. */
export class KeyStubs extends KeyGateway {
  readonly #namespace: KeyNamespace;
  readonly #rights: Partial<Rights>;
  readonly #expiry: Record<string, string> | undefined;

  /** The service's own calls come with no rights. */
  constructor(namespace: KeyNamespace, rights: Partial<Rights> = {}) {
    super();
    this.#namespace = namespace;
    this.#rights = rights;
    this.#expiry = rights.untilMs === undefined ? undefined : { [UNTIL_HEADER]: String(rights.untilMs) };
  }

  async call(key: string, request: KeyRequest, signal?: AbortSignal): Promise<Reply> {
    const headers = outlivesToken(request) ? undefined : this.#expiry;
    const init = { method: 'POST', headers, body: JSON.stringify(request), signal };
    return this.#reach(
      key,
      retriesFor(request),
      async (stub) => (await stub.fetch(OBJECT_URL, init)).json() as Promise<Reply>,
    );
  }

  /** The request is made afresh, so the caller's token and headers never reach the object. */
  async openSocket(
    key: string,
    protocol: string | undefined,
    isWatch?: boolean,
  ): Promise<Response | Failure> {
    const headers = {
      upgrade: 'websocket',
      ...(this.#rights.secret && { [SECRET_ID_HEADER]: await idOfSecret(this.#rights.secret) }),
      ...this.#expiry,
      ...(this.#rights.noHeadStart && { [NO_HEAD_START_HEADER]: 'true' }),
      ...(protocol && { 'sec-websocket-protocol': protocol }),
    };
    return this.#reach(key, REPEATABLE, (stub) =>
      stub.fetch(`${OBJECT_URL}?${new URLSearchParams({ key })}${isWatch ? '&watch' : ''}`, { headers }),
    );
  }

  async #reach<T>(
    key: string,
    { maxRetries, attempts }: Retries,
    use: (stub: ReturnType<KeyNamespace['getByName']>) => Promise<T>,
  ): Promise<T | Failure> {
    for (let attempt = 1; ; attempt++) {
      try {
        // A stub that has thrown is broken, so each attempt makes its own.
        return await use(this.#namespace.getByName(key, { retry: { maxRetries } }));
      } catch (error) {
        const { overloaded, retryable, name } = isRecord(error) ? error : ({} as Record<string, unknown>);
        if (overloaded) return { status: 'queue_full', message: 'The key is overloaded. Try again later.' };
        if (retryable && attempt < attempts) continue;
        if (name !== 'AbortError') log({ event: 'error', key, error: String(error) });
        return { status: 'unavailable', message: 'The key could not be reached. Send the request again.' };
      }
    }
  }
}

function retriesFor(request: KeyRequest): Retries {
  if (['force-release', 'forget', 'set-limit'].includes(request.op)) return NOW_OR_NEVER;
  return mayWait(request) || request.op === 'settle' ? AT_MOST_ONCE : REPEATABLE;
}
