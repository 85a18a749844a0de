import { messageOf } from '../../../src/protocol/lock-error.ts';
import type { Failure } from '../../../src/protocol/messages.ts';
import { field, parse } from '../../../src/protocol/schema.ts';
import { secretsIn } from '../../../src/protocol/secrets.ts';
import { fromBase64Url } from '../../../src/protocol/text.ts';
import type { Endpoint } from './endpoint.ts';

export type TokenFunction = () => string | PromiseLike<string>;

/** The service's own setting may list several secrets, newest first. A client sends the first. */
export const tokenField = field<string>(
  'a string of printable ASCII, and not empty',
  (input) => typeof input === 'string' && /^[ -~]+$/.test(input),
  undefined,
  (input) => (typeof input === 'string' ? secretsIn(input)[0] : input),
);

/** Keeps the endpoint's token fresh, by asking the user's function. */
export class Tokens {
  /** When the token expires, on the monotonic clock. */
  expiresAtMs = Infinity;
  readonly #endpoint: Endpoint;
  readonly #ask: TokenFunction;
  /** A Worker's requests cannot share it. */
  #underWay: Promise<Failure | undefined> | undefined;
  #refreshAtMs = -Infinity;

  constructor(endpoint: Endpoint, ask: TokenFunction) {
    this.#endpoint = endpoint;
    this.#ask = ask;
  }

  /**
   * Gets a new token if the present one is getting old, or is the one that the service has `refused`.
   * It returns a failure only if that leaves no token worth sending.
   */
  async refresh(refused?: string): Promise<Failure | undefined> {
    const { host, token } = this.#endpoint;
    const nowMs = host.clock.nowMs();
    if (refused !== token && nowMs < this.#refreshAtMs) return undefined;
    const refreshing = this.#underWay ?? this.#replace().finally(() => (this.#underWay = undefined));
    if (host.sharesIo) this.#underWay = refreshing;
    if (token === '' || refused === token || nowMs >= this.expiresAtMs) return refreshing;
    // The present token is still good. A slow function holds a request up for only a part of its time.
    await this.#within(Math.min(this.expiresAtMs - nowMs, this.#endpoint.timeoutMs) / 4, refreshing).catch(
      () => {},
    );
    return undefined;
  }

  async #replace(): Promise<Failure | undefined> {
    // The function is not asked more often than this, even if its tokens are about to expire.
    const SHORTEST_USE_MS = 1000;
    const PATIENCE_MS = 30_000;

    const { clock } = this.#endpoint.host;
    try {
      const token = parse(tokenField, await this.#within(PATIENCE_MS, this.#ask()), 'its result');
      const lifeMs = Math.max(SHORTEST_USE_MS, this.#expiryOf(token) - clock.wallMs());
      this.#endpoint.token = token;
      this.expiresAtMs = clock.nowMs() + lifeMs;
      this.#refreshAtMs = clock.nowMs() + Math.max(SHORTEST_USE_MS, lifeMs / 2);
      return undefined;
    } catch (error) {
      // While the last token lasts, a function that fails is left alone for a moment.
      if (this.#endpoint.token)
        this.#refreshAtMs = Math.min(this.expiresAtMs, clock.nowMs() + SHORTEST_USE_MS);
      // The service may be well, so this must not lead to a fallback.
      return { status: 'unauthorized', message: `The token function failed: ${messageOf(error)}` };
    }
  }

  #within<T>(ms: number, result: T | PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const cancel = this.#endpoint.host.clock.after(ms, () => reject(new Error('it did not return.')));
      void Promise.resolve(result).then(resolve, reject).finally(cancel);
    });
  }

  /** On the wall clock. A secret is no JWT, and never expires. */
  #expiryOf(token: string): number {
    try {
      return JSON.parse(fromBase64Url(token.split('.')[1] as string)).exp * 1000 || Infinity;
    } catch {
      return Infinity;
    }
  }
}
