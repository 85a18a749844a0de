const POLL_MS = 1000;
/** The longest that data counts as live with no newer answer. The board itself may wait 1.5 s for a slow key. */
export const LIVE_MS = 2500;
/** A first answer may take longer, because it wakes keys that were asleep. */
const LOADING_MS = 8000;

/** The wall clock runs on while a laptop sleeps. If it has been set back, the time still counts as past. */
export const sinceMs = (atMs) => Math.abs(Date.now() - atMs);

/**
 * Asks one question of the service every second, and knows whether its last answer can still be believed.
 * Everything that the page shows comes from a feed, so this is the only place that decides what is live.
 */
export class Feed {
  /** The last good reply, if there has been one. */
  data;
  #ask;
  #onChange;
  #askedAtMs = 0;
  #answeredAtMs = Date.now();
  #failure;
  #isLoading = true;
  #isAsking = false;
  #isStopped = false;
  #nextPoll;
  #watchdog;

  constructor(ask, onChange) {
    this.#ask = ask;
    this.#onChange = onChange;
    this.#watch();
    this.poll();
  }

  /** Why the data is old or missing. It is undefined while all is well, and for a first answer that is not yet late. */
  get problem() {
    if (this.#failure) return this.#failure;
    if (sinceMs(this.#answeredAtMs) < (this.#isLoading ? LOADING_MS : LIVE_MS)) return undefined;
    return this.#isAsking ? 'The service does not answer.' : 'The page rests while its tab is hidden.';
  }

  get isLive() {
    return this.data !== undefined && !this.#isLoading && !this.problem;
  }

  /** It counts from the question, since the answer may have been held up on its way. */
  get ageMs() {
    return sinceMs(this.#askedAtMs);
  }

  async poll() {
    // Looking wakes quiet keys, so a tab that nobody sees does not look.
    if (this.#isAsking || this.#isStopped || document.hidden) return;
    clearTimeout(this.#nextPoll);
    const askedAtMs = Date.now();
    this.#isAsking = true;
    const { reply, problem } = await this.#ask();
    this.#isAsking = false;
    if (this.#isStopped) return;

    const tookMs = sinceMs(askedAtMs);
    const isSlow = tookMs >= LIVE_MS;
    // A slow first answer is shown, but it takes the next one to tell whether the service is slow.
    this.#isLoading &&= isSlow && tookMs < LOADING_MS && !this.data;
    this.#failure = problem ?? (isSlow && !this.#isLoading ? 'The service is slow to answer.' : undefined);
    if (reply) {
      this.data = reply;
      this.#askedAtMs = askedAtMs;
      this.#watch();
    }
    this.#nextPoll = setTimeout(() => this.poll(), POLL_MS - tookMs);
    this.#onChange();
  }

  stop() {
    this.#isStopped = true;
    clearTimeout(this.#nextPoll);
    clearTimeout(this.#watchdog);
  }

  #watch() {
    this.#answeredAtMs = Date.now();
    clearTimeout(this.#watchdog);
    // A timer may fire a hair early by the wall clock.
    this.#watchdog = setTimeout(() => this.#onChange(), LIVE_MS + 20);
  }
}
