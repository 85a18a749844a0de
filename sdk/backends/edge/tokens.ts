import { within } from '../../../src/leasing/clock.ts';
import { messageOf } from '../../../src/protocol/lock-error.ts';
import type { Failure } from '../../../src/protocol/messages.ts';
import { field, parse } from '../../../src/protocol/schema.ts';
import { secretsIn } from '../../../src/protocol/secrets.ts';
import { fromBase64Url } from '../../../src/protocol/text.ts';
import type { Platform } from '../../platform/platform.ts';

export type TokenFunction = () => string | PromiseLike<string>;

/** The function is not asked more often than this, even if its tokens are about to expire. */
const SHORTEST_USE_MS = 1000;
const PATIENCE_MS = 30_000;

/** The service's own setting may list several secrets, newest first. A client sends the first. */
export const tokenField = field<string>(
  'a string of printable ASCII, and not empty',
  (input) => typeof input === 'string' && /^[ -~]+$/.test(input),
  undefined,
  (input) => (typeof input === 'string' ? secretsIn(input)[0] : input),
);

/** A client's token. If the user gave a function, this keeps the token fresh by asking that. */
export class Tokens {
  token: string;
  readonly #host: Platform;
  readonly #timeoutMs: number;
  readonly #ask: TokenFunction | undefined;
  /** A Worker's requests cannot share it. */
  #underWay: Promise<Failure | undefined> | undefined;
  #expiresAtMs = Infinity;
  #refreshAtMs = -Infinity;

  constructor(host: Platform, timeoutMs: number, given: string | TokenFunction) {
    this.token = typeof given === 'string' ? given : '';
    this.#host = host;
    this.#timeoutMs = timeoutMs;
    this.#ask = typeof given === 'string' ? undefined : given;
  }

  get canRefresh(): boolean {
    return this.#ask !== undefined;
  }

  /** Whether the token is getting old. */
  get isDue(): boolean {
    return this.canRefresh && this.#host.clock.nowMs() >= this.#refreshAtMs;
  }

  /** How long a wait can last, since it ends with its token. */
  leftMs(): number {
    return Math.max(SHORTEST_USE_MS, Math.ceil(this.#expiresAtMs - this.#host.clock.nowMs()));
  }

  /**
   * Gets a new token if the present one is due, or is the one that the service has `refused`.
   * It returns a failure only if that leaves no token worth sending.
   */
  async refresh(refused?: string): Promise<Failure | undefined> {
    const { clock, sharesIo } = this.#host;
    const { token } = this;
    if (refused !== token && !this.isDue) return undefined;
    const refreshing = this.#underWay ?? this.#replace().finally(() => (this.#underWay = undefined));
    if (sharesIo) this.#underWay = refreshing;
    const leftMs = this.#expiresAtMs - clock.nowMs();
    if (token === '' || refused === token || leftMs <= 0) return refreshing;
    // The present token is still good. A slow function holds a request up for only a part of its time.
    await within(clock, Math.min(leftMs, this.#timeoutMs) / 4, refreshing);
    return undefined;
  }

  async #replace(): Promise<Failure | undefined> {
    const { clock } = this.#host;
    try {
      const asking = Promise.resolve(this.#ask?.());
      if (!(await within(clock, PATIENCE_MS, asking))) throw new Error('it did not return.');
      this.token = parse(tokenField, await asking, 'its result');
      const lifeMs = Math.max(SHORTEST_USE_MS, expiryOf(this.token) - clock.wallMs());
      this.#expiresAtMs = clock.nowMs() + lifeMs;
      this.#refreshAtMs = clock.nowMs() + Math.max(SHORTEST_USE_MS, lifeMs / 2);
      return undefined;
    } catch (error) {
      // While the last token lasts, a function that fails is left alone for a moment.
      if (this.token) this.#refreshAtMs = Math.min(this.#expiresAtMs, clock.nowMs() + SHORTEST_USE_MS);
      // The service may be well, so this must not lead to a fallback.
      return { status: 'unauthorized', message: `The token function failed: ${messageOf(error)}` };
    }
  }
}

/** On the wall clock. A secret is no JWT, and never expires. */
function expiryOf(token: string): number {
  try {
    return JSON.parse(fromBase64Url(token.split('.')[1] as string)).exp * 1000 || Infinity;
  } catch {
    return Infinity;
  }
}
