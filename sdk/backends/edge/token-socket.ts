import { MAX_DURATION_MS } from '../../../src/protocol/limits.ts';
import type { OpenSocket, RawSocket, TextEvents, TextSocket } from '../../platform/platform.ts';
import type { Tokens } from './tokens.ts';

/** A WebSocket to the service, which lasts as long as the token that opened it. It can be written to at once. */
export class TokenSocket implements TextSocket {
  readonly #tokens: Tokens;
  readonly #events: TextEvents;
  #raw: RawSocket | undefined;
  #token: string | undefined;
  /** The frames that wait for the handshake. */
  #unsent: string[] | undefined = [];
  #isClosed = false;

  constructor(tokens: Tokens, open: OpenSocket, url: string, events: TextEvents) {
    this.#tokens = tokens;
    this.#events = events;
    void this.#open(open, url).catch(() => events.onClose());
  }

  get longestWaitMs(): number {
    return Math.min(MAX_DURATION_MS, this.#tokens.leftMs());
  }

  get isStale(): boolean {
    return this.#token !== undefined && (this.#token !== this.#tokens.token || this.#tokens.isDue);
  }

  get isUnopened(): boolean {
    return !!this.#unsent;
  }

  write(text: string): void {
    try {
      if (this.#unsent) this.#unsent.push(text);
      else if (!this.#isClosed) this.#raw?.send(text);
    } catch {
      queueMicrotask(() => this.#events.onClose());
    }
  }

  ping(): void {
    this.write('ping');
  }

  close(): void {
    this.#isClosed = true;
    try {
      this.#raw?.close();
    } catch {
      // It was closed already.
    }
  }

  async #open(open: OpenSocket, url: string): Promise<void> {
    const [tokens, events] = [this.#tokens, this.#events];
    if (tokens.isDue && ((await tokens.refresh()) || this.#isClosed)) return events.onClose();
    this.#token = tokens.token;
    this.#raw = open(url, tokens.token, {
      opened: () => {
        const unsent = this.#unsent ?? [];
        this.#unsent = undefined;
        for (const text of unsent) this.write(text);
      },
      received: (text) => (text === 'pong' ? events.onPong() : events.onText(text)),
      closed: () => events.onClose(),
    });
  }
}
