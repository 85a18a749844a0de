import type { Connector, Link, LinkEvents } from '../../../src/leasing/connector.ts';
import { MAX_DURATION_MS } from '../../../src/protocol/limits.ts';
import type { KeyRequest } from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import type { OpenSocket, RawSocket } from '../../platform/platform.ts';
import type { Endpoint } from './http-api.ts';

/** Reaches each key over a WebSocket of its own. */
export function socketConnector(endpoint: Endpoint, open: OpenSocket): Connector {
  const linkTo = (route: string) => (key: string, events: LinkEvents) =>
    new SocketLink(endpoint, open, `${endpoint.url}/v1/${route}?key=${encodeURIComponent(key)}`, events);
  return { connect: linkTo('socket'), watch: linkTo('watch') };
}

class SocketLink implements Link {
  readonly #endpoint: Endpoint;
  readonly #events: LinkEvents;
  #raw: RawSocket | undefined;
  /** The token that opened it. The service ends a socket's rights with that. */
  #token: string | undefined;
  /** The frames that wait for the handshake. */
  #unsent: string[] | undefined = [];
  #isClosed = false;

  constructor(endpoint: Endpoint, open: OpenSocket, url: string, events: LinkEvents) {
    this.#endpoint = endpoint;
    this.#events = events;
    void this.#open(open, url).catch(() => events.onClose());
  }

  get longestWaitMs(): number {
    return Math.min(MAX_DURATION_MS, this.#endpoint.tokens.leftMs());
  }

  get isStale(): boolean {
    const { tokens } = this.#endpoint;
    return this.#token !== undefined && (this.#token !== tokens.token || tokens.isDue);
  }

  send(ref: number, request: KeyRequest): void {
    this.#write(JSON.stringify({ ...request, ref }));
  }

  ping(): void {
    this.#write('ping');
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
    const { tokens } = this.#endpoint;
    const events = this.#events;
    if (tokens.isDue && ((await tokens.refresh()) || this.#isClosed)) return events.onClose();
    this.#token = tokens.token;
    this.#raw = open(url, tokens.token, {
      opened: () => {
        const unsent = this.#unsent ?? [];
        this.#unsent = undefined;
        for (const text of unsent) this.#write(text);
      },
      received(text) {
        const message = text === 'pong' ? undefined : readMessage(text);
        if (message) events.onMessage(message, message.ref);
        else if (text === 'pong') events.onPong();
        // Whatever sent that is not the service. A request over HTTP will find out what it is.
        else events.onClose();
      },
      closed: () => events.onClose(),
    });
  }

  #write(text: string): void {
    try {
      if (this.#unsent) this.#unsent.push(text);
      else if (!this.#isClosed) this.#raw?.send(text);
    } catch {
      queueMicrotask(() => this.#events.onClose());
    }
  }
}
