/** The question that comes before a forced release. What it says will follow is kept up to date while it is open. */
import { forecast, loadOf } from './admission.browser.js';
import { byId, setText } from './dom.browser.js';
import { counted, shareOf } from './format.browser.js';
import { named, show } from './names.browser.js';

function describeForecast({ data, isLive }, fence) {
  if (!isLive) return ['The data is not live, so it is not known who would get the key.'];
  if (!data.holders.some((holder) => holder.fence === fence))
    return ['This lease has ended, so nothing would change.'];
  const [next] = data.waiters;
  if (!next) return ['Nobody is waiting now.'];
  const { staying, admitted } = forecast(data, fence);
  if (admitted.length === 0) {
    const { limit } = loadOf([...staying, next]);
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

/** `lease` is a holder with its `key`, and `feed` is that key's. With no lease, the dialog closes. */
export function showForceDialog(lease, feed) {
  if (!lease) {
    byId('confirm').close();
    for (const id of ['confirm-key', 'confirm-owner', 'confirm-forecast']) show(byId(id));
    return;
  }
  show(byId('confirm-key'), named(lease.key));
  show(byId('confirm-owner'), named(lease.owner));
  setText(byId('confirm-share'), shareOf(lease));
  setText(byId('confirm-fence'), lease.fence);
  show(byId('confirm-forecast'), ...describeForecast(feed, lease.fence));
}
