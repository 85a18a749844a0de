import type { Clock } from '../../../../src/leasing/clock.ts';
import { messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf, oneAtATime } from '../driver.ts';
import type { Client } from './clients.ts';
import { diagnose } from './diagnose.ts';

/** A way to a server: the user's client, or a connection of Herdlock's own. */
export interface Source {
  use<T>(call: (client: Client) => Promise<T>): Promise<T>;
  /** Closes a connection that was made here, which the next call replaces. */
  drop(): void;
}

/** A first TLS handshake that takes this long may be with a plain port. */
const SLOW_HANDSHAKE_MS = 150;
/** A diagnosis gets this share of `giveUpMs`, so that it ends before the server counts as silent. */
const DIAGNOSIS_SHARE = 1 / 5;

/** An error from the server begins with a word in capitals. */
function isReply(error: unknown): boolean {
  return /^[A-Z]+ /.test(messageOf(error));
}

function isHangUp(error: unknown): boolean {
  return /ECONNRESET|EPIPE|closed|Disconnects/.test(`${codeOf(error)} ${messageOf(error)}`);
}

/** A connection that is made whenever there is none. */
export class OwnSource implements Source {
  readonly #make: () => Client;
  readonly #giveUpMs: number;
  readonly #clock: Clock;
  readonly #connect = oneAtATime(() => this.#open());
  #client: Client | undefined;
  #isReady = false;
  /** Once the server has answered, nothing is diagnosed, since that could hold up a holder's return after a restart. */
  #hasAnswered = false;

  constructor(make: () => Client, giveUpMs: number, clock: Clock) {
    this.#make = make;
    this.#giveUpMs = giveUpMs;
    this.#clock = clock;
  }

  async use<T>(call: (client: Client) => Promise<T>): Promise<T> {
    return call(this.#isReady ? (this.#client as Client) : await this.#connect());
  }

  drop(): void {
    const dropped = this.#client;
    [this.#client, this.#isReady] = [undefined, false];
    dropped?.close();
  }

  async #open(): Promise<Client> {
    const client = this.#make();
    const closed = () => this.#client === client && this.drop();
    this.#client = client;
    try {
      const connecting = client.connect(closed);
      await (this.#hasAnswered ? connecting : this.#firstAnswer(client, connecting));
    } catch (error) {
      closed();
      throw error;
    }
    this.#hasAnswered = true;
    this.#isReady = this.#client === client;
    return client;
  }

  /** Rejects with the real fault, where the driver would hide it. */
  #firstAnswer(client: Client, connecting: Promise<void>): Promise<unknown> {
    const { endpoint } = client;
    if (!endpoint) return connecting;
    const findFault = () => diagnose(endpoint, this.#clock, this.#giveUpMs * DIAGNOSIS_SHARE);
    // A driver that has no login to send may count itself connected before the server has said anything.
    const ping = () => client.send('PING').catch((error) => isReply(error) || Promise.reject(error));
    return new Promise((resolve, reject) => {
      const slowMs = endpoint.isTls ? SLOW_HANDSHAKE_MS : Infinity;
      const cancel = this.#clock.after(slowMs, async () => {
        const fault = await findFault();
        if (fault) reject(fault);
      });
      connecting
        .then(ping)
        .finally(cancel)
        .then(resolve, async (error) => reject((isHangUp(error) && (await findFault())) || error));
    });
  }
}

/**
 * The user's client. Its driver may pause for seconds before it reconnects, and a holder must learn sooner than that
 * what the server still knows. So a connection of Herdlock's own stands in meanwhile.
 */
export class BorrowedSource implements Source {
  readonly #client: Client;
  readonly #standIn: Source;
  /** Each fails a call that is with the user's client. */
  readonly #unanswered = new Set<(error: Error) => void>();
  #callsOnStandIn = 0;

  constructor(client: Client, giveUpMs: number, clock: Clock) {
    this.#client = client;
    this.#standIn = new OwnSource(client.copy, giveUpMs, clock);
  }

  use<T>(call: (client: Client) => Promise<T>): Promise<T> {
    if (this.#client.isConnecting()) {
      for (const fail of this.#unanswered) fail(new Error('The connection was lost.'));
      this.#unanswered.clear();
      this.#callsOnStandIn++;
      return this.#standIn.use(call).finally(() => this.#callsOnStandIn--);
    }
    if (this.#callsOnStandIn === 0) this.#standIn.drop();
    return new Promise((resolve, reject) => {
      this.#unanswered.add(reject);
      call(this.#client)
        .then(resolve, reject)
        .then(() => this.#unanswered.delete(reject));
    });
  }

  drop(): void {
    this.#standIn.drop();
  }
}
