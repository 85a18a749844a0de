/** The dialog that asks before a change. What it says will follow is kept up to date while it is open. */
import { byId, setText } from './dom.browser.js';
import { bytesIn, shareOf } from './format.browser.js';
import { brief, named, show, showWhole } from './names.browser.js';

/** Longer than the gap in a double tap, whose second half would otherwise answer a question that nobody has read. */
const SETTLE_MS = 700;
const MAX_REASON_BYTES = 256;

let settling;

/** Keeps the pointer off the dialog's controls until it has been still for a moment. */
export function settleDialog() {
  clearTimeout(settling);
  byId('confirm').classList.add('settling');
  settling = setTimeout(() => byId('confirm').classList.remove('settling'), SETTLE_MS);
}

export function openDialog(question, feed) {
  const { key, holder, cap, title, note, verb } = question;
  byId('confirm-form').reset();
  byId('reason').setCustomValidity('');
  setText(byId('confirm-title'), title);
  setText(byId('confirm-note'), note);
  setText(byId('proceed'), verb);
  show(byId('confirm-key'), brief(key));
  showWhole(byId('confirm-whole'), key);
  byId('confirm-holder').hidden = !holder;
  if (holder) {
    show(byId('confirm-owner'), named(holder.owner));
    setText(byId('confirm-share'), shareOf(holder));
    setText(byId('confirm-fence'), holder.fence);
  }
  byId('cap-fields').hidden = byId('cap-fields').disabled = !cap;
  byId('cap-limit').value = cap?.limit ?? '';
  show(byId('confirm-forecast'), ...question.forecast(feed));
  settleDialog();
  byId('confirm').showModal();
  byId(cap ? 'cap-limit' : 'cancel').focus({ preventScroll: true });
  byId('confirm').scrollTo(0, 0);
}

export function checkReason() {
  const bytes = bytesIn(byId('reason').value);
  byId('reason').setCustomValidity(
    bytes > MAX_REASON_BYTES ? `A reason may have ${MAX_REASON_BYTES} bytes, and this one has ${bytes}.` : '',
  );
}

export const readDialog = () => ({
  reason: byId('reason').value.trim() || undefined,
  limit: byId('cap-limit').valueAsNumber,
  forMs: Number(byId('cap-for').value) || undefined,
});

/** With no question, the dialog closes, and keeps no key or owner. */
export function showDialog(question, feed) {
  if (question) return show(byId('confirm-forecast'), ...question.forecast(feed));
  byId('confirm').close();
  byId('reason').value = '';
  for (const id of ['confirm-key', 'confirm-owner', 'confirm-forecast']) show(byId(id));
  showWhole(byId('confirm-whole'));
}
