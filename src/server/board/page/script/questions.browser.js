/**
 * What the page asks before each change that an operator can make. A question has the dialog's words, and
 * `change` turns the dialog's fields into a request, with the words for each way in which it may turn out.
 */
import { forecast, loadOf, queueOf } from './admission.browser.js';
import { counted, describeCap, describeOnce } from './format.browser.js';
import { brief, named } from './names.browser.js';

const NOT_LIVE = 'The data is not live, so the key may have changed.';

function describeForecast({ data, isLive }, fence) {
  if (!isLive) return ['The data is not live, so it is not known who would get the key.'];
  if (!data.holders.some((holder) => holder.fence === fence))
    return ['This lease has ended, so nothing would change.'];
  const [next] = queueOf(data);
  if (!next) return ['Nobody is waiting for a lease now.'];
  const { staying, admitted } = forecast(data, fence);
  if (admitted.length === 0) {
    const { limit } = loadOf([...staying, next], data.cap);
    const sum = `It needs weight ${next.weight}, the other holders keep ${loadOf(staying).weight}, and the limit is ${limit}.`;
    return ['The next waiter, ', named(next.owner), `, would still not fit. ${sum}`];
  }
  // The service lists only the head of a long queue.
  const atLeast =
    admitted.length === data.waiters.length && data.waiting > admitted.length ? 'at least ' : '';
  const others =
    admitted.length > 1
      ? ` and ${atLeast}${counted(admitted.length - 1, 'more waiter', 'more waiters')}`
      : '';
  return ['As things stand, ', named(next.owner), `${others} would get the key at once.`];
}

export const forceQuestion = (key, holder) => ({
  key,
  holder,
  title: 'Force this release?',
  note: 'The lease ends even if its holder is still working. No other lease is touched.',
  verb: 'Force release',
  forecast: (feed) => describeForecast(feed, holder.fence),
  change: ({ reason }) => ({
    id: `${holder.fence} ${key}`,
    route: 'force-release',
    body: { key, fence: holder.fence, reason },
    subject: [named(holder.owner), ' on ', brief(key), `, fence ${holder.fence}`],
    pending: 'Forcing the release…',
    answered: ({ count }) => (count > 0 ? 'Released.' : 'The lease had ended already.'),
    refused: 'Not released.',
    showsIn: ({ holders }) => holders.every(({ fence }) => fence !== holder.fence),
    seen: 'The lease has ended.',
    unseen: 'Still held. The release has not arrived; you can force it again.',
  }),
});

export const forgetQuestion = (key) => ({
  key,
  title: 'Forget this success?',
  note: 'The result is deleted, and the next caller does the work a second time.',
  verb: 'Forget',
  forecast: ({ data, isLive }) => [isLive ? describeOnce(data.once) : NOT_LIVE],
  change: ({ reason }) => ({
    id: `forget ${key}`,
    route: 'forget',
    body: { key, reason },
    subject: [brief(key)],
    pending: 'Forgetting the success…',
    answered: ({ count }) => (count > 0 ? 'Forgotten.' : 'There was no success to forget.'),
    refused: 'Not forgotten.',
    showsIn: ({ once }) => once?.succeededAgoMs === undefined,
    seen: 'The success is forgotten.',
    unseen: 'A success is still remembered. Check its age before you forget again: it may be a new one.',
  }),
});

const capForecast = ({ data, isLive }) => (isLive ? describeCap(data.cap) : [NOT_LIVE]);

function capChange(key, { limit, forMs, reason }) {
  const seen = limit === null ? 'The cap is lifted.' : limit === 0 ? 'Paused.' : `Capped at ${limit}.`;
  const askedAtMs = Date.now();
  // The cap that was there before may differ from this one only in its end.
  const endsAsAsked = ({ expiresInMs }) =>
    forMs === undefined
      ? expiresInMs === null
      : expiresInMs !== null && expiresInMs <= forMs && expiresInMs >= forMs - (Date.now() - askedAtMs);
  return {
    id: `cap ${key}`,
    route: 'set-limit',
    body: { key, limit, forMs, reason },
    subject: [brief(key)],
    pending: 'Changing the cap…',
    answered: () => seen,
    refused: 'The cap is unchanged.',
    showsIn: ({ cap }) =>
      cap ? cap.limit === limit && cap.reason === (reason ?? null) && endsAsAsked(cap) : limit === null,
    seen,
    unseen: 'The cap is not as you asked. The change has not arrived; you can make it again.',
  };
}

/** `cap` is the one in force, if there is one. */
export const capQuestion = (key, cap) => ({
  key,
  cap: cap ?? {},
  title: 'Cap this key?',
  note: 'A cap lowers the callers’ own limit or rate, and 0 pauses the key. No lease ends.',
  verb: 'Set cap',
  forecast: capForecast,
  change: (fields) => capChange(key, fields),
});

export const liftQuestion = (key) => ({
  key,
  title: 'Lift this cap?',
  note: 'The callers’ own limit or rate applies again, and waiters that fit are let in at once.',
  verb: 'Lift cap',
  forecast: capForecast,
  change: ({ reason }) => capChange(key, { limit: null, reason }),
});
