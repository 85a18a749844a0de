import { byId } from './dom.browser.js';
import { Feed } from './feed.browser.js';
import { showForceDialog } from './force-dialog.browser.js';
import { ForcedRelease } from './forced-release.browser.js';
import { clearHeader, showLiveness, showRights } from './header.browser.js';
import { clearKeyList, KeyList } from './key-list.browser.js';
import { showKeyPanel } from './key-panel.browser.js';
import { Overview } from './overview.browser.js';

/** Ages and the chart move on even when no answer comes. */
const TICK_MS = 1000;

/** All that the page knows from signing in to signing out. After any change, it shows the whole of that again. */
export class Session {
  rights;
  list;
  /** The chosen key and its feed, as `{ key, feed }`. */
  chosen;
  #call;
  #leaseInQuestion;
  #releases = new Map();
  #overview = new Overview();
  #keyList = new KeyList();
  #ticker = setInterval(() => this.show(), TICK_MS);

  constructor(call, { prefix, admin, expiresInMs }) {
    this.#call = call;
    this.rights = { prefix, admin, untilMs: Date.now() + (expiresInMs ?? Infinity) };
    this.list = new Feed(
      () => call('keys'),
      () => {
        this.#overview.record(this.list);
        this.show();
      },
    );
  }

  show() {
    showLiveness(this.list, this.chosen?.feed);
    showRights(this.rights);
    this.#overview.show(this.list, this.chosen?.key);
    this.#keyList.show(this);
    showKeyPanel(this.chosen, this.rights.admin);
    showForceDialog(byId('confirm').open ? this.#leaseInQuestion : undefined, this.chosen?.feed);
  }

  poll() {
    for (const asker of [this.list, this.chosen?.feed, ...this.#releases.values()]) asker?.poll();
  }

  sort() {
    this.#keyList.sort();
    this.show();
  }

  /** With no key, it closes the panel. */
  choose(key) {
    byId('confirm').close();
    this.chosen?.feed.stop();
    const ask = () => this.#call('status', { query: { key } });
    this.chosen = key === undefined ? undefined : { key, feed: new Feed(ask, () => this.show()) };
    this.show();
  }

  askToForce(holder) {
    this.#leaseInQuestion = { key: this.chosen.key, ...holder };
    showForceDialog(this.#leaseInQuestion, this.chosen.feed);
    byId('confirm').showModal();
  }

  async force() {
    const lease = this.#leaseInQuestion;
    const name = `${lease.fence} ${lease.key}`;
    const release = new ForcedRelease(lease, this.#call);
    // A second try at one lease takes the place of the first one's message.
    this.#releases.get(name)?.dismiss();
    this.#releases.set(name, release);
    await release.send();
    this.poll();
  }

  /** Stops asking, and leaves no key or owner in the page. */
  end() {
    clearInterval(this.#ticker);
    this.list.stop();
    this.chosen?.feed.stop();
    for (const release of this.#releases.values()) release.dismiss();
    clearHeader();
    clearKeyList();
    showKeyPanel(undefined, false);
    showForceDialog(undefined);
  }
}
