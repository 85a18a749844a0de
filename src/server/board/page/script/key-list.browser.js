/** The list of busy keys, with its filter. */
import { byId, setText, showRows } from './dom.browser.js';
import { describeFilter, readFilter } from './filter.browser.js';
import { capLabel, counted, duration } from './format.browser.js';
import { brief, named, show } from './names.browser.js';

/** Twice what the board holds. Past this, the places kept for keys that have left are given up. */
const MAX_ROWS = 1000;

export const filterOf = ({ list, rights }) =>
  readFilter(byId('prefix').value, list.data?.keys ?? [], rights.prefix);

function fillKeyRow(slots, { id, busy, isChosen }, row) {
  row.className = !busy ? 'left' : busy.stale ? 'silent' : '';
  slots.open.ariaCurrent = isChosen;
  show(slots.key, brief(id));
  if (busy) {
    const more = busy.holding > 1 ? ` and ${busy.holding - 1} more` : '';
    const cap = busy.cap ? `${capLabel(busy.cap)} · ` : '';
    const holder = busy.holding > 0 ? named(busy.owner) : 'no holder';
    show(slots.holder, busy.stale ? 'Not answering · ' : '', cap, holder, more);
  } else show(slots.holder, 'No longer listed');
  setText(slots.waiting, busy?.waiting ?? '–');
  setText(slots.held, busy?.holding ? duration(busy.heldMs) : '–');
}

function warningsOf({ keys = [], full } = {}) {
  const silent = keys.filter(({ stale }) => stale).length;
  return [
    full && 'The board is full, or was: keys with shorter queues may be missing.',
    silent > 0 &&
      `${counted(silent, 'key does', 'keys do')} not answer, so the figures for those are the last known.`,
  ].filter(Boolean);
}

export class KeyList {
  /** The keys in the order in which they are on the screen. */
  #order = [];

  /** Lets the next `show` put the longest queue first. */
  sort() {
    this.#order = [];
  }

  show(session) {
    const { list, rights, chosen } = session;
    const filter = filterOf(session);
    const busy = new Map(filter.found.map((each) => [each.key, each]));
    const sorted = [...busy.keys()];
    this.#order = this.#mustKeepOrder(busy) ? [...new Set([...this.#order, ...sorted])] : sorted;
    const items = this.#order.map((id) => ({ id, busy: busy.get(id), isChosen: id === chosen?.key }));
    showRows(byId('keys'), 'key-row', items, fillKeyRow);

    byId('keys-table').hidden = items.length === 0;
    byId('keys-table').classList.toggle('stale', !list.isLive);
    byId('sort').disabled = this.#order.every((key, at) => key === sorted[at]);
    byId('open').hidden = !filter.canOpen;
    show(byId('keys-note'), ...describeFilter(filter, list, rights.prefix));
    setText(byId('keys-warning'), warningsOf(list.data).join(' '));
  }

  /**
   * No row may move while someone is aiming at it, so a key that leaves keeps its place and a new one goes last.
   * A finger gives no warning, so on a touch screen that lasts for as long as any of the rows is still busy.
   */
  #mustKeepOrder(busy) {
    if (this.#order.length > MAX_ROWS) return false;
    if (matchMedia('(hover: hover)').matches) return byId('keys').matches(':hover');
    return this.#order.some((key) => busy.has(key));
  }
}

export function clearKeyList() {
  byId('keys').replaceChildren();
  byId('prefix').value = '';
  show(byId('keys-note'));
}
