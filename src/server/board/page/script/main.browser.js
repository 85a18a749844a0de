/** Signing in and out, and what each click and key does. */
import { callerWith } from './api.browser.js';
import { byId, setText } from './dom.browser.js';
import { filterOf } from './key-list.browser.js';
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
  listScrollY = scrollY;
  session.choose(key);
  if (!byId('list').checkVisibility()) scrollTo(0, 0);
  byId('panel').scrollTo(0, 0);
  // This saves tabbing through every other key.
  byId('key-title').focus({ preventScroll: true });
}

function closeKey() {
  if (!session?.chosen) return;
  const wasCovered = !byId('list').checkVisibility();
  const opener = byId('keys').querySelector('[aria-current="true"]');
  session.choose(undefined);
  if (wasCovered) scrollTo(0, listScrollY);
  (opener?.isConnected ? opener : byId('keys-title')).focus({ preventScroll: true });
}

const onClick = (id, act) => byId(id).addEventListener('click', act);

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  signIn(byId('token').value.trim());
});
onClick('sign-out', () => signOut(''));

document.addEventListener('visibilitychange', () => {
  session?.show();
  session?.poll();
});

history.scrollRestoration = 'manual';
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

onClick('holders', ({ target }) => target.closest('button') && session.askToForce(target.closest('tr').item));
onClick('cancel', () => byId('confirm').close());
onClick('force', () => {
  byId('confirm').close();
  byId('key-title').focus({ preventScroll: true });
  session.force();
});

byId('token').focus();
