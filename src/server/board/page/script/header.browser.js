/** The bar that stays at the top: whether the page is live, and what the token allows. */
import { byId, setText } from './dom.browser.js';
import { duration } from './format.browser.js';
import { named, show } from './names.browser.js';

/** `chosen` is the chosen key's feed, if there is one. */
export function showLiveness(list, chosen) {
  const feeds = [list, chosen].filter(Boolean);
  const failing = feeds.filter((feed) => feed.problem);
  const state = failing.length > 0 ? 'stale' : feeds.every((feed) => feed.isLive) ? 'live' : 'loading';
  byId('top').dataset.state = state;
  setText(byId('liveness'), state === 'live' ? 'Live' : 'Loading…');
  byId('notice').hidden = state !== 'stale';
  document.title = state === 'stale' ? 'Not live · Herdlock' : 'Herdlock';
  // The age is outside the alert, or a screen reader would announce every second.
  setText(byId('notice-cause'), failing[0]?.problem ?? '');
  if (state !== 'stale') return;

  const ages = failing.filter((feed) => feed.data).map((feed) => feed.ageMs);
  const subject =
    failing.length === feeds.length
      ? 'Not live'
      : `${failing[0] === list ? 'The list' : 'This key'} is not live`;
  const age = ages.length > 0 ? `data is ${duration(Math.max(...ages))} old` : 'no data yet';
  setText(byId('notice-age'), `${subject}: ${age}.`);
}

export function showRights({ prefix, admin, untilMs }) {
  const leftMs = untilMs - Date.now();
  // Seconds show only in the last minute, since a line that keeps changing may wrap and move the list.
  const expiry = leftMs > 0 ? `expires in ${duration(leftMs).replace(/ \d+s$/, '')}` : 'has expired';
  show(
    byId('rights'),
    'Token: ',
    ...(prefix === '' ? ['all keys'] : ['keys that start with ', named(prefix)]),
    ` · ${admin ? 'may' : 'may not'} force releases`,
    ` · ${untilMs === Infinity ? 'never expires' : expiry}`,
  );
}

export function clearHeader() {
  delete byId('top').dataset.state;
  byId('notice').hidden = true;
  document.title = 'Herdlock';
  setText(byId('liveness'), '');
  show(byId('rights'));
}
