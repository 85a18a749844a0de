import { openDialog, readDialog, showDialog } from './dialog.browser.js';
import { byId } from './dom.browser.js';
import { Feed } from './feed.browser.js';
import { clearHeader, showLiveness, showRights } from './header.browser.js';
import { clearKeyList, KeyList } from './key-list.browser.js';
import { showKeyPanel } from './key-panel.browser.js';
import { Outcome, outcomes } from './outcomes.browser.js';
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
  #question;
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
    for (const outcome of outcomes.values()) outcome.useCaller(call);
  }

  show() {
    showLiveness(this.list, this.chosen?.feed);
    showRights(this.rights);
    this.#overview.show(this.list, this.chosen?.key);
    this.#keyList.show(this);
    showKeyPanel(this.chosen, this.rights.admin);
    showDialog(byId('confirm').open ? this.#question : undefined, this.chosen?.feed);
  }

  poll() {
    for (const asker of [this.list, this.chosen?.feed, ...outcomes.values()]) asker?.poll();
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

  ask(question) {
    this.#question = question;
    openDialog(question, this.chosen.feed);
  }

  /** Makes the change that the dialog has asked about. */
  async proceed() {
    const change = this.#question.change(readDialog());
    byId('confirm').close();
    byId('key-title').focus({ preventScroll: true });
    await new Outcome(change, this.#call).send();
    this.poll();
  }

  /** Stops asking, and leaves no key or owner in the page, except in a message whose outcome is still open. */
  end() {
    clearInterval(this.#ticker);
    this.list.stop();
    this.chosen?.feed.stop();
    for (const outcome of outcomes.values()) outcome.useCaller(undefined);
    clearHeader();
    clearKeyList();
    showKeyPanel(undefined, false);
    showDialog(undefined);
  }
}
