/** The messages that say what became of each change. They outlast a token, since a doubt must not vanish unread. */
import { byId, fromTemplate, setText, slotsOf } from './dom.browser.js';
import { Feed, LIVE_MS } from './feed.browser.js';
import { show } from './names.browser.js';

/** The service answers with these before it touches the key. After any other failure, the key may have changed. */
const REFUSALS = ['invalid', 'unauthorized', 'forbidden', 'not_found', 'too_large'];
const SHOW_DONE_MS = 15_000;

/** Those on the screen, by the `id` of their change. */
export const outcomes = new Map();

/**
 * Sends one change, and keeps a message that says what is known of it. The message names its key, and stands
 * apart from the key's panel, so that it cannot be taken for news of the next holder.
 *
 * If the reply is lost or late, it watches the key until the change shows. It never sends the change again.
 */
export class Outcome {
  #change;
  #call;
  #message = fromTemplate('outcome');
  #slots = slotsOf(this.#message);
  #watch;
  #timer;
  #isInDoubt = false;
  #isOver = false;

  constructor(change, call) {
    this.#change = change;
    this.#call = call;
    // A second try takes the place of the first, and old good news must not push a warning out of sight.
    for (const [id, other] of outcomes) if (id === change.id || other.#isPlainSuccess) other.dismiss();
    outcomes.set(change.id, this);
    show(this.#slots.subject, ...change.subject);
    this.#slots.dismiss.addEventListener('click', () => this.dismiss());
    byId('outcomes').prepend(this.#message);
    this.#say('pending', change.pending);
  }

  async send() {
    const { route, body, answered, refused } = this.#change;
    this.#timer = setTimeout(() => this.#findOut(), LIVE_MS);
    const { reply, problem, status } = await this.#call(route, { body });
    if (this.#isOver) return;
    if (reply) this.#done(answered(reply));
    else if (REFUSALS.includes(status)) {
      this.#stop();
      this.#say('refused', `${refused} ${problem}`);
    } else if (!this.#isInDoubt) this.#findOut();
  }

  poll() {
    this.#watch?.poll();
  }

  /** Goes on with a new token's caller, or with none. Only an outcome that is still open stays on the screen. */
  useCaller(call) {
    this.#call = call;
    if (!this.#isOver) this.#findOut();
    else if (!call) this.dismiss();
  }

  dismiss() {
    this.#stop();
    outcomes.delete(this.#change.id);
    const message = this.#message;
    if (message.contains(document.activeElement)) {
      const neighbour = message.nextElementSibling ?? message.previousElementSibling;
      const headings = ['key-title', 'keys-title', 'token'].map(byId);
      const nextFocus = neighbour?.querySelector('button') ?? headings.find((each) => each.checkVisibility());
      nextFocus.focus({ preventScroll: !neighbour });
    }
    message.remove();
  }

  get #isPlainSuccess() {
    return this.#message.dataset.state === 'done' && !this.#isInDoubt;
  }

  #findOut() {
    clearTimeout(this.#timer);
    this.#isInDoubt = true;
    this.#watch?.stop();
    if (!this.#call) return this.#say('unknown', 'The outcome is not known. Sign in again to check.');
    const { body, showsIn, seen, unseen } = this.#change;
    const report = () => {
      const { data, isLive } = this.#watch;
      // Even a late answer that shows the change settles the matter.
      if (data && showsIn(data)) this.#done(seen);
      else this.#say('unknown', isLive ? unseen : 'The outcome is not known. Checking…');
    };
    this.#watch = new Feed(() => this.#call('status', { query: { key: body.key } }), report);
    report();
  }

  #done(words) {
    this.#stop();
    this.#say('done', words);
    // Whoever had to wait for the truth may have looked away, so that message stays until it is dismissed.
    if (!this.#isInDoubt) this.#timer = setTimeout(() => this.dismiss(), SHOW_DONE_MS);
  }

  #stop() {
    this.#isOver = true;
    clearTimeout(this.#timer);
    this.#watch?.stop();
  }

  #say(state, words) {
    const isNews = state !== this.#message.dataset.state;
    this.#message.dataset.state = state;
    setText(this.#slots.words, words);
    if (isNews && state !== 'done') this.#message.scrollIntoView({ block: 'nearest' });
  }
}
