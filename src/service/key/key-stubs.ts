import { Channel, type Transport } from '../../leasing/transport.ts';
import { type Failure, isAcquire, type KeyRequest, type Reply } from '../../protocol/messages.ts';
import { isRecord } from '../../protocol/schema.ts';
import { log } from '../log.ts';

/** The part of a Durable Object namespace that the router uses. */
export interface KeyNamespace {
  getByName(name: string): { fetch(url: string, init: RequestInit): Promise<Response> };
}

const OBJECT_URL = 'https://lock-object/';
const ATTEMPTS = 2;
/** Tells the object when the caller's token expires, since a wait or a socket may outlast it. */
export const UNTIL_HEADER = 'herdlock-until';

/** The router's way to each key's object. */
export class KeyStubs {
  readonly #namespace: KeyNamespace;
  readonly #expiry: Record<string, string> | undefined;

  constructor(namespace: KeyNamespace, untilMs?: number) {
    this.#namespace = namespace;
    this.#expiry = untilMs === undefined ? undefined : { [UNTIL_HEADER]: String(untilMs) };
  }

  async call(key: string, request: KeyRequest, signal?: AbortSignal): Promise<Reply> {
    // A repeated forced release could hit the next holder, and a repeated wait would outlast its deadline.
    const repeatable = request.op !== 'force-release' && !mayWait(request);
    // An acquire-all that outlasts its token must still give its keys back.
    const headers = request.op === 'release' && !request.done ? undefined : this.#expiry;
    const init = { method: 'POST', headers, body: JSON.stringify(request), signal };
    return this.#reach(
      key,
      repeatable,
      async (stub) => (await stub.fetch(OBJECT_URL, init)).json() as Promise<Reply>,
    );
  }

  /** The request is made afresh, so the caller's token and headers never reach the object. */
  openSocket(key: string, protocol: string | undefined): Promise<Response | Failure> {
    const headers = {
      upgrade: 'websocket',
      ...this.#expiry,
      ...(protocol && { 'sec-websocket-protocol': protocol }),
    };
    return this.#reach(key, true, (stub) =>
      stub.fetch(`${OBJECT_URL}?${new URLSearchParams({ key })}`, { headers }),
    );
  }

  /** Lets the router hold leases for a while, as a client would. */
  asTransport(): Transport {
    return {
      timeoutMs: 2000,
      open: (key) => new StubChannel(this, key),
      probe: async () => true,
      close() {},
    };
  }

  async #reach<T>(
    key: string,
    repeatable: boolean,
    use: (stub: ReturnType<KeyNamespace['getByName']>) => Promise<T>,
  ): Promise<T | Failure> {
    for (let attempt = 1; ; attempt++) {
      try {
        // A stub that has thrown is broken, so each attempt makes its own.
        return await use(this.#namespace.getByName(key));
      } catch (error) {
        const { overloaded, retryable, name } = isRecord(error) ? error : ({} as Record<string, unknown>);
        if (overloaded) return { status: 'queue_full', message: 'The key is overloaded. Try again later.' };
        if (retryable && repeatable && attempt < ATTEMPTS) continue;
        if (name !== 'AbortError') log({ event: 'error', key, error: String(error) });
        return { status: 'unavailable', message: 'The key could not be reached. Send the request again.' };
      }
    }
  }
}

class StubChannel extends Channel {
  readonly longestWaitMs = Infinity;
  readonly #stubs: KeyStubs;
  readonly #key: string;

  constructor(stubs: KeyStubs, key: string) {
    super();
    this.#stubs = stubs;
    this.#key = key;
  }

  send(request: KeyRequest): Promise<Reply> {
    // The object never tells a waiter over HTTP that it waits. Saying so here makes the caller keep its own deadline.
    if (mayWait(request)) this.notify({ type: 'waiting' });
    return this.#stubs.call(this.#key, request);
  }

  close(): void {}
}

function mayWait(request: KeyRequest): boolean {
  return isAcquire(request) && request.waitMs !== 0;
}
