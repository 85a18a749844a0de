// Runs in the browser, as it is written. Whatever a user named goes into the page by `show` alone.
const POLL_MS = 1000;
const CHART_SECONDS = 120;
const byId = (id) => document.getElementById(id);
const HOW_TO_CHOOSE = byId('key-note').textContent;
// The service may be mounted under a path, which the address may give without its last slash.
const base = location.origin + location.pathname.replace(/\/?$/, '/');

let token;
let chosenKey;
let leaseToForce;
let samples = [];
let timer;
let lastRound = 0;

/** Sets an element's text, with the characters that hide or reorder text, and outer spaces, spelled out. */
function show(element, value) {
  const spell = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;
  const text = String(value).replace(/[\p{Cc}\p{Bidi_Control}]|^\s+|\s+$/gu, (run) =>
    run.replace(/./gs, spell),
  );
  // Setting the same text again would end a selection, and have a screen reader repeat it.
  if (element.textContent !== text) element.textContent = text;
}

function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
}

const label = (owner) => owner ?? '(no owner)';

/** Gives the service's reply, or a failure in its form. */
async function call(route, { query, body }) {
  try {
    const response = await fetch(`${base}v1/${route}?${new URLSearchParams(query)}`, {
      method: body ? 'POST' : 'GET',
      headers: { authorization: `Bearer ${token}` },
      body: JSON.stringify(body),
      redirect: 'error',
      signal: AbortSignal.timeout(10_000),
    });
    return await response.json();
  } catch {
    return {
      status: 'unanswered',
      message: 'The service does not answer. What is shown may be out of date.',
    };
  }
}

/** Makes a table's rows match `items`. Rows are reused, and the focused one never moves, so focus stays put. */
function showRows(body, template, items, heading) {
  const old = new Map([...body.rows].map((row) => [row.item.name, row]));
  const focused = [...body.rows].find((row) => row.contains(document.activeElement));
  const rows = items.map((item) => {
    const row = old.get(item.name) ?? byId(template).content.firstElementChild.cloneNode(true);
    old.delete(item.name);
    row.item = item;
    for (const [at, slot] of row.querySelectorAll('[data-slot]').entries()) show(slot, item.cells[at]);
    return row;
  });
  for (const row of old.values()) row.remove();
  if (focused && !focused.isConnected) byId(heading).focus({ preventScroll: true });
  for (const [at, row] of rows.entries()) {
    if (row === focused) while (body.rows[at] !== row) body.append(body.rows[at]);
    else if (body.rows[at] !== row) body.insertBefore(row, body.rows[at] ?? null);
  }
}

function showKeys({ keys, full }) {
  const items = keys.map(({ key, owner, holding, waiting, heldMs, stale }) => {
    const holders = `${label(owner)}${holding > 1 ? ` and ${holding - 1} more` : ''}`;
    return {
      name: key,
      cells: [key, stale ? `${holders}, not answering` : holders, waiting, duration(heldMs)],
    };
  });
  showRows(byId('keys'), 'key-row', items, 'keys-title');
  for (const row of byId('keys').rows) row.querySelector('button').ariaCurrent = row.item.name === chosenKey;
  const empty = keys.length === 0 ? 'No key has waiters, or a lease held for ten seconds.' : '';
  show(byId('keys-note'), full ? 'The board is full: keys with shorter queues may be missing.' : empty);

  const waiting = keys.reduce((sum, each) => sum + each.waiting, 0);
  show(byId('total-waiting'), waiting);
  show(byId('total-keys'), keys.length);
  show(byId('longest-hold'), keys.length > 0 ? duration(Math.max(...keys.map((each) => each.heldMs))) : '–');
  const byKey = new Map(keys.map((each) => [each.key, each.waiting]));
  samples.push({ atMs: Date.now(), waiting, byKey });
  showChart();
}

function showChart() {
  const xOf = ({ atMs }) => CHART_SECONDS - (Date.now() - atMs) / 1000;
  samples = samples.filter((sample) => xOf(sample) >= 0);
  const most = Math.max(0, ...samples.map((sample) => sample.waiting));
  const step = 10 ** Math.floor(Math.log10(most || 1));
  const top = Math.max(4, Math.ceil(most / step) * step);
  const line = (countOf) =>
    `M${samples.map((each) => `${xOf(each)} ${100 - (100 * countOf(each)) / top}`).join('L')}`;
  const all = line((sample) => sample.waiting);
  byId('chart-all').setAttribute('d', all);
  byId('chart-area').setAttribute('d', `${all}V100H${xOf(samples[0])}Z`);
  byId('chart-key').setAttribute('d', chosenKey ? line(({ byKey }) => byKey.get(chosenKey) ?? 0) : '');
  byId('chart').ariaLabel =
    `Waiters over the last two minutes: ${samples.at(-1).waiting} now, ${most} at most`;
  byId('legend-key').hidden = !chosenKey;
  show(byId('chart-top'), top);
}

function showKey({ key, holders, waiting, waiters }) {
  const held = holders.map(({ owner, fence, heldMs, expiresInMs }) => ({
    name: fence,
    lease: { key, fence, owner },
    cells: [label(owner), fence, duration(heldMs), duration(expiresInMs)],
  }));
  const queue = waiters.map(({ owner, mode, waitedMs }, at) => ({
    name: at,
    cells: [at + 1, label(owner), `for ${mode}`, duration(waitedMs)],
  }));
  showRows(byId('holders'), 'holder-row', held, 'key-title');
  showRows(byId('waiters'), 'waiter-row', queue);
  const more = waiting > waiters.length ? `and ${waiting - waiters.length} more` : '';
  const none = holders.length === 0 ? 'The key is free.' : 'Nobody is waiting.';
  show(byId('queue-note'), waiting === 0 ? none : more);
  byId('detail').hidden = false;
}

async function refresh() {
  clearTimeout(timer);
  if (!token) return;
  const round = ++lastRound;
  const [list, status] = await Promise.all([
    call('keys', { query: { prefix: byId('prefix').value } }),
    chosenKey && call('status', { query: { key: chosenKey } }),
  ]);
  // The user has chosen something else since, or signed out.
  if (round !== lastRound) return;
  if (list.status === 'unauthorized') return signOut(list.message);
  // The service says `unavailable` only to a good token. With no list, keys can still be opened by name.
  if (['ok', 'unavailable'].includes(list.status) && byId('board').hidden) showBoard(true);
  if (list.status === 'ok') showKeys(list);
  if (status?.status === 'ok') showKey(status);
  show(byId('problem'), status?.message ?? list.message ?? '');
  // Looking wakes quiet keys, so a tab that nobody sees does not look.
  if (!document.hidden) timer = setTimeout(refresh, POLL_MS);
}

function showBoard(isSignedIn) {
  byId('board').hidden = !isSignedIn;
  byId('sign-out').hidden = !isSignedIn;
  byId('sign-in').hidden = isSignedIn;
  byId('token').value = '';
  byId(isSignedIn ? 'keys-title' : 'token').focus();
}

function choose(key) {
  chosenKey = key;
  show(byId('key-title'), key ?? 'Choose a key');
  show(byId('key-note'), key ? '' : HOW_TO_CHOOSE);
  show(byId('refusal'), '');
  // Until the new key's holders arrive, the buttons would be those of the last.
  byId('detail').hidden = true;
  for (const id of ['holders', 'waiters']) byId(id).replaceChildren();
}

function signOut(reason) {
  token = undefined;
  lastRound++;
  samples = [];
  choose(undefined);
  for (const id of ['keys', 'confirm-key', 'confirm-owner', 'confirm-fence']) byId(id).replaceChildren();
  for (const id of ['total-waiting', 'total-keys', 'longest-hold']) show(byId(id), '–');
  byId('prefix').value = '';
  byId('confirm').close();
  show(byId('problem'), reason);
  showBoard(false);
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  token = byId('token').value.trim();
  if (/^[ -~]+$/.test(token)) refresh();
  else signOut('That is not a token: it is empty, or has a character that is not ASCII. Copy it again.');
});
byId('sign-out').addEventListener('click', () => signOut(''));
document.addEventListener('visibilitychange', refresh);

byId('prefix').addEventListener('input', () => {
  samples = [];
  refresh();
});

function openKey(key) {
  choose(key);
  // This saves tabbing through every other key, and on a phone scrolls to the holders.
  byId('key-title').focus();
  refresh();
}

byId('prefix').addEventListener('keydown', ({ key, isComposing, target }) => {
  if (key === 'Enter' && !isComposing && target.value) openKey(target.value);
});

byId('keys').addEventListener('click', ({ target }) => {
  if (target.closest('button')) openKey(target.closest('tr').item.name);
});

byId('holders').addEventListener('click', ({ target }) => {
  if (!target.closest('button')) return;
  leaseToForce = target.closest('tr').item.lease;
  show(byId('confirm-key'), leaseToForce.key);
  show(byId('confirm-owner'), label(leaseToForce.owner));
  show(byId('confirm-fence'), leaseToForce.fence);
  byId('confirm').showModal();
});

byId('cancel').addEventListener('click', () => byId('confirm').close());

byId('force').addEventListener('click', async () => {
  const { key, fence } = leaseToForce;
  byId('confirm').close();
  byId('key-title').focus();
  show(byId('refusal'), '');
  const reply = await call('force-release', { body: { key, fence } });
  const outcome = reply.count > 0 ? `Released fence ${fence}.` : `Fence ${fence} had ended already.`;
  const failed = reply.status !== 'released';
  if (key === chosenKey) show(byId('key-note'), failed ? '' : outcome);
  if (token && failed) show(byId('refusal'), `Forcing fence ${fence} failed. ${reply.message}`);
  refresh();
});

byId('token').focus();
