/** The chosen key's holders, its queue, and what it remembers. */
import { loadOf } from './admission.browser.js';
import { byId, setText, showRows } from './dom.browser.js';
import { describeCap, describeOnce, duration, shareOf } from './format.browser.js';
import { brief, named, show, showWhole } from './names.browser.js';

const MODE_LABELS = { any: ' · for any', once: ' · once' };

function describeKey({ data, isLive, problem }) {
  if (!data) return problem ? 'Nothing is known of this key.' : 'Loading…';
  const { holders, waiting, cap } = data;
  if (holders.length === 0 && waiting === 0) {
    return isLive
      ? 'Nobody holds or waits for a key with exactly this name.'
      : 'Nobody held a key with exactly this name at the last answer.';
  }
  const { weight, limit } = loadOf(holders, cap);
  const load = limit > 1 && limit < Infinity ? ` · weight ${weight} of limit ${limit}` : '';
  return `${isLive ? '' : 'At the last answer: '}${holders.length} holding${load} · ${waiting} waiting`;
}

function fillHolderRow(slots, holder) {
  show(slots.owner, named(holder.owner));
  setText(slots.share, shareOf(holder));
  setText(slots.fence, holder.fence);
  setText(slots.held, duration(holder.heldMs));
  setText(slots.ends, duration(holder.expiresInMs));
}

function fillWaiterRow(slots, waiter) {
  setText(slots.place, waiter.id + 1);
  show(slots.owner, named(waiter.owner));
  setText(slots.share, `${shareOf(waiter)}${MODE_LABELS[waiter.mode] ?? ''}`);
  setText(slots.waited, duration(waiter.waitedMs));
}

function showRecords(report, isAdmin) {
  const { cap, once, rate } = report ?? {};
  byId('cap').hidden = !report || !(cap || isAdmin);
  byId('cap').classList.toggle('capped', cap !== undefined);
  show(byId('cap-note'), ...describeCap(cap));
  byId('set-cap').hidden = !isAdmin;
  byId('lift-cap').hidden = !isAdmin || !cap;
  byId('once').hidden = !once;
  setText(byId('once-note'), describeOnce(once));
  byId('forget').hidden = !isAdmin || once?.succeededAgoMs === undefined;
  byId('rate-note').hidden = !rate;
  const period = rate?.perMs % 1000 === 0 ? duration(rate.perMs) : `${rate?.perMs} ms`;
  setText(byId('rate-note'), rate ? `${rate.spent} spent in the last ${period}.` : '');
}

/** `chosen` is `{ key, feed }`, or undefined. */
export function showKeyPanel(chosen, isAdmin) {
  const { holders = [], waiters = [], waiting = 0 } = chosen?.feed.data ?? {};
  byId('board').classList.toggle('has-key', chosen !== undefined);
  show(byId('key-title'), chosen ? brief(chosen.key) : 'Choose a key');
  showWhole(byId('key-whole'), chosen?.key);
  showRecords(chosen?.feed.data, isAdmin);
  setText(byId('key-note'), chosen ? describeKey(chosen.feed) : 'Its holders and its queue appear here.');

  showRows(
    byId('holders'),
    'holder-row',
    holders.map((holder) => ({ id: holder.fence, ...holder })),
    fillHolderRow,
  );
  showRows(
    byId('waiters'),
    'waiter-row',
    waiters.map((waiter, id) => ({ id, ...waiter })),
    fillWaiterRow,
  );
  byId('detail').classList.toggle('stale', !chosen?.feed.isLive);
  byId('holders-table').classList.toggle('may-force', isAdmin);
  byId('holders-table').hidden = holders.length === 0;
  byId('waiters-table').hidden = waiters.length === 0;
  byId('cannot-force').hidden = isAdmin || holders.length === 0;
  setText(byId('queue-note'), waiting > waiters.length ? `and ${waiting - waiters.length} more` : '');
}
