import { byId, fromTemplate, setText, slotsOf } from './dom.browser.js';
import { Feed, LIVE_MS } from './feed.browser.js';
import { named, show } from './names.browser.js';

/** The service answers with these before it touches the key. After any other failure, the lease may have ended. */
const REFUSALS = ['invalid', 'unauthorized', 'forbidden', 'not_found', 'too_large'];
const SHOW_ENDED_MS = 15_000;

/**
 * Forces one lease, and keeps a message that says what is known of it. The message names its lease, and stands
 * apart from the key's holders, so that it cannot be taken for news of the next one.
 *
 * If the reply is lost or late, it watches the key until the fence is gone. It never sends the release again.
 */
export class ForcedRelease {
  #lease;
  #call;
  #message = fromTemplate('outcome');
  #slots = slotsOf(this.#message);
  #watch;
  #timer;
  #isOver = false;

  constructor(lease, call) {
    this.#lease = lease;
    this.#call = call;
    show(this.#slots.lease, named(lease.owner), ' on ', named(lease.key), `, fence ${lease.fence}`);
    this.#slots.dismiss.addEventListener('click', () => this.dismiss());
    this.#say('pending', 'Forcing the release…');
    byId('outcomes').append(this.#message);
  }

  async send() {
    const { key, fence } = this.#lease;
    this.#timer = setTimeout(() => this.#findOut(), LIVE_MS);
    const { reply, problem, status } = await this.#call('force-release', { body: { key, fence } });
    if (this.#isOver) return;
    if (reply) this.#ended(reply.count > 0 ? 'Released.' : 'The lease had ended already.');
    else if (REFUSALS.includes(status)) {
      this.#stop();
      this.#say('refused', `Not released. ${problem}`);
    } else this.#findOut();
  }

  poll() {
    this.#watch?.poll();
  }

  dismiss() {
    this.#stop();
    this.#message.remove();
  }

  #findOut() {
    if (this.#watch) return;
    const { key, fence } = this.#lease;
    const report = () => {
      const { data, isLive } = this.#watch;
      // A fence never comes back, so even a late answer that lacks it settles the matter.
      if (data?.holders.every((holder) => holder.fence !== fence)) this.#ended('The lease has ended.');
      else if (isLive)
        this.#say('unknown', 'Still held. The release has not arrived; you can force it again.');
      else this.#say('unknown', 'The outcome is not known. Checking…');
    };
    this.#watch = new Feed(() => this.#call('status', { query: { key } }), report);
    report();
  }

  #ended(words) {
    this.#stop();
    this.#say('ended', words);
    // Whoever had to wait for the truth may have looked away, so that message stays until it is dismissed.
    if (!this.#watch) this.#timer = setTimeout(() => this.dismiss(), SHOW_ENDED_MS);
  }

  #stop() {
    this.#isOver = true;
    clearTimeout(this.#timer);
    this.#watch?.stop();
  }

  #say(state, words) {
    this.#message.dataset.state = state;
    setText(this.#slots.words, words);
  }
}
