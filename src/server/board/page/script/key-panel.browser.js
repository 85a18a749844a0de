/** The chosen key's holders and queue. */
import { loadOf } from './admission.browser.js';
import { byId, setText, showRows } from './dom.browser.js';
import { duration, shareOf } from './format.browser.js';
import { named, show } from './names.browser.js';

function describeKey({ data, isLive, problem }) {
  if (!data) return problem ? 'Nothing is known of this key.' : 'Loading…';
  const { holders, waiting } = data;
  if (holders.length === 0) {
    return isLive
      ? 'Nobody holds or waits for a key with exactly this name.'
      : 'Nobody held a key with exactly this name at the last answer.';
  }
  const { weight, limit } = loadOf(holders);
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
  setText(slots.share, `${shareOf(waiter)}${waiter.mode === 'any' ? ' · for any' : ''}`);
  setText(slots.waited, duration(waiter.waitedMs));
}

/** `chosen` is `{ key, feed }`, or undefined. */
export function showKeyPanel(chosen, mayForce) {
  const { holders = [], waiters = [], waiting = 0 } = chosen?.feed.data ?? {};
  byId('board').classList.toggle('has-key', chosen !== undefined);
  show(byId('key-title'), chosen ? named(chosen.key) : 'Choose a key');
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
  byId('holders-table').classList.toggle('may-force', mayForce);
  byId('holders-table').hidden = holders.length === 0;
  byId('waiters-table').hidden = waiters.length === 0;
  byId('cannot-force').hidden = mayForce || holders.length === 0;
  setText(byId('queue-note'), waiting > waiters.length ? `and ${waiting - waiters.length} more` : '');
}
