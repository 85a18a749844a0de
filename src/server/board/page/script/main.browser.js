/** Signing in and out, and what each click and key does. */
import { callerWith } from './api.browser.js';
import { checkReason, settleDialog } from './dialog.browser.js';
import { byId, setText } from './dom.browser.js';
import { filterOf } from './key-list.browser.js';
import { outcomes } from './outcomes.browser.js';
import { capQuestion, forceQuestion, forgetQuestion, liftQuestion } from './questions.browser.js';
import { Session } from './session.browser.js';

let session;
/** The caller of the latest sign-in. What an earlier one hears is ignored. */
let currentCall;
let listScrollY = 0;

function showSignedIn(isSignedIn) {
  for (const id of ['board', 'sign-out']) byId(id).hidden = !isSignedIn;
  byId('sign-in').hidden = isSignedIn;
  byId('token').value = '';
  byId(isSignedIn ? 'keys-title' : 'token').focus({ preventScroll: true });
}

function showSignInState(problem, isWaiting = false) {
  setText(byId('problem'), problem);
  setText(byId('submit'), isWaiting ? 'Waiting for the service…' : 'Sign in');
}

function signOut(reason) {
  session?.end();
  session = undefined;
  currentCall = undefined;
  showSignInState(reason);
  showSignedIn(false);
}

async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) {
    return signOut('That is not a token: it is empty, or has a character that is not ASCII. Copy it again.');
  }
  const call = callerWith(token, (reason) => call === currentCall && signOut(reason));
  currentCall = call;
  showSignInState('', true);
  const { reply, problem = '' } = await call('token');
  if (call !== currentCall) return;
  showSignInState(problem);
  if (!reply) return;
  session = new Session(call, reply);
  session.show();
  showSignedIn(true);
}

/** On a narrow screen the panel takes the list's place, so the browser's Back button must lead to the list. */
function openKey(key) {
  if (!history.state?.hasKey) history.pushState({ hasKey: true }, '');
  listScrollY = byId('main').scrollTop;
  session.choose(key);
  if (!byId('list').checkVisibility()) byId('main').scrollTo(0, 0);
  byId('panel').scrollTo(0, 0);
  // This saves tabbing through every other key.
  byId('key-title').focus({ preventScroll: true });
}

function closeKey() {
  if (!session?.chosen) return;
  const wasCovered = !byId('list').checkVisibility();
  const opener = byId('keys').querySelector('[aria-current="true"]');
  session.choose(undefined);
  if (wasCovered) byId('main').scrollTo(0, listScrollY);
  (opener?.isConnected ? opener : byId('keys-title')).focus({ preventScroll: true });
}

const onClick = (id, act) => byId(id).addEventListener('click', act);

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  signIn(byId('token').value.trim());
});
onClick('sign-out', () => {
  for (const outcome of outcomes.values()) outcome.dismiss();
  signOut('');
});

document.addEventListener('visibilitychange', () => {
  session?.show();
  session?.poll();
});

// A reload keeps the entry's state, but not the chosen key.
history.replaceState(null, '');
addEventListener('popstate', closeKey);
onClick('close', () => {
  // The button goes at once, so a double click cannot go back twice and leave the page.
  closeKey();
  history.back();
});

byId('prefix').addEventListener('input', () => session.sort());
byId('prefix').addEventListener('keydown', ({ key, isComposing }) => {
  if (key !== 'Enter' || isComposing) return;
  const { name, canOpen, isListed, found } = filterOf(session);
  // Text that only begins some busy keys is a prefix. The Open button still takes it as a name.
  if (canOpen && (isListed || found.length === 0)) openKey(name);
});
onClick('open', () => openKey(filterOf(session).name));
onClick('sort', () => session.sort());
onClick('keys', ({ target }) => target.closest('tr') && openKey(target.closest('tr').item.id));

const ask = (questionOf, about) => session.ask(questionOf(session.chosen.key, about));
onClick('holders', ({ target }) => target.closest('button') && ask(forceQuestion, target.closest('tr').item));
onClick('forget', () => ask(forgetQuestion));
onClick('set-cap', () => ask(capQuestion, session.chosen.feed.data.cap));
onClick('lift-cap', () => ask(liftQuestion));
onClick('cancel', () => byId('confirm').close());
byId('reason').addEventListener('input', checkReason);
byId('confirm').addEventListener('pointerdown', () => byId('confirm').matches('.settling') && settleDialog());
byId('confirm-form').addEventListener('submit', (event) => {
  event.preventDefault();
  session.proceed();
});

byId('token').focus();
