import { callsOf, type Holding, holdingsByKey } from './calls.ts';
import { type Entry, type Finding, only } from './history.ts';
import { lateGrants } from './keepers.ts';
import { outageBefore, SHORTEST_OUTAGE_MS, wasDisturbed } from './outages.ts';
import { successesAreSingle } from './successes.ts';
import { JOBS, TIMEOUT_MS } from './workload.ts';

/**
 * How long a wait may outlast `waitMs`: 250 ms for the key's last word and 250 ms for the clean-up, and
 * for each of two replies that may be due, the acquire's and its first renewal's, `timeoutMs` of failures whose
 * last try meets `timeoutMs` of silence.
 */
export const ALLOWANCE_MS = 250 + 250 + 2 * 2 * TIMEOUT_MS;
const EXPECTED_OUTCOMES = ['ok', 'threw', 'timeout', 'unavailable', 'lease_lost'];

type Check = (history: Entry[]) => Iterable<Finding>;

/** Each update names the one that it replaced, so those that survive form a chain back from the final cell. */
function* updatesSurvive(history: Entry[]): Iterable<Finding> {
  const stored = only(history, 'stored');
  const byCall = new Map(stored.map((entry) => [entry.call, entry]));
  const cells = only(history, 'settled')[0]?.cells ?? {};
  for (const key of new Set(stored.flatMap(({ replaces }) => Object.keys(replaces)))) {
    const chain = new Set<string>();
    for (let call = cells[key]?.update; call && !chain.has(call); call = byCall.get(call)?.replaces[key]) {
      chain.add(call);
    }
    const updates = stored.filter(({ replaces }) => key in replaces);
    const rivals = Map.groupBy(updates, ({ replaces }) => replaces[key]);
    for (const update of updates.filter(({ call }) => !chain.has(call))) {
      yield [`The update of ${key} by ${update.call} was lost.`, ...(rivals.get(update.replaces[key]) ?? [])];
    }
  }
}

function* transfersBalance(history: Entry[]): Iterable<Finding> {
  for (const settled of only(history, 'settled')) {
    const accounts = Object.entries(settled.cells).filter(([key]) => key.startsWith('account:'));
    const total = accounts.reduce((sum, [, { value }]) => sum + value, 0);
    if (total !== 0) yield [`The accounts add up to ${total}, not 0.`, settled];
  }
}

/** A call that began after another's grant had arrived was granted later, whatever restarts came between. */
function* fencesRise(history: Entry[]): Iterable<Finding> {
  for (const holdings of holdingsByKey(history)) {
    let lastToAsk: Holding | undefined;
    for (const [at, holding] of holdings.entries()) {
      const { key, fence, granted } = holding;
      const previous = holdings[at - 1];
      if (!Number.isSafeInteger(fence)) yield [`A grant of ${key} has no fence.`, granted];
      else if (previous?.fence === fence)
        yield [`Two grants of ${key} share a fence.`, previous.granted, granted];
      else if (lastToAsk && lastToAsk.asked.at > granted.at) {
        yield [`The fence of ${key} fell.`, granted, lastToAsk.asked, lastToAsk.granted];
      }
      if (!lastToAsk || holding.asked.at > lastToAsk.asked.at) lastToAsk = holding;
    }
  }
}

/**
 * Grants that did not fit beside the earlier holders whose signals were seen intact afterwards.
 * `excused` if it fits without those whose grace could have run out.
 */
export function* overlaps(history: Entry[]) {
  const isWithinLimit = (holdings: Holding[]) =>
    holdings.reduce((sum, { weight = 1 }) => sum + weight, 0) <=
    Math.min(...holdings.map(({ shared, limit = 1 }) => (shared ? Infinity : limit)));

  for (const holdings of holdingsByKey(history)) {
    const heldUntil = ({ lastHeld }: Holding) => lastHeld?.at ?? -Infinity;
    // From each holding on, the earliest arrival of a grant: who was gone by then need not be looked at again.
    const horizons = holdings.map(({ granted }) => granted.at);
    for (let at = horizons.length - 2; at >= 0; at--) horizons[at] = Math.min(...horizons.slice(at, at + 2));

    let earlier: Holding[] = [];
    for (const [at, newcomer] of holdings.entries()) {
      earlier = earlier.filter((holding) => heldUntil(holding) > (horizons[at] as number));
      const holders = earlier.filter((holding) => heldUntil(holding) > newcomer.granted.at);
      const firm = holders.filter(
        ({ asked }) => asked.at + (asked.graceMs ?? Infinity) > newcomer.granted.at,
      );
      if (!isWithinLimit([...holders, newcomer]))
        yield { newcomer, holders, excused: isWithinLimit([...firm, newcomer]) };
      earlier.push(newcomer);
    }
  }
}

function* limitsHold(history: Entry[]): Iterable<Finding> {
  for (const { newcomer, holders, excused } of overlaps(history)) {
    if (excused) continue;
    const lines = [...holders, newcomer].flatMap(({ asked, granted, lastHeld }) => [
      asked,
      granted,
      lastHeld,
    ]);
    yield [`${newcomer.key} was granted beyond its limit.`, ...lines];
  }
}

/** A caller is handed at least half of its TTL, or of `keepMs`, which neither a restart nor a broken connection may take away. */
function* leasesLast(history: Entry[]): Iterable<Finding> {
  for (const { asked, granted, lost } of callsOf(history).values()) {
    const surelyMs = Math.min((asked.keepMs ?? asked.ttlMs) / 2, asked.graceMs ?? Infinity);
    if (lost && lost.at < asked.at + surelyMs)
      yield ['A lease was lost before its time.', asked, granted, lost];
  }
}

/** How far each wait went past its deadline. A process that was not running has its allowance anew when it wakes. */
export function* overruns(history: Entry[]) {
  const stalls = Map.groupBy(only(history, 'stalled'), ({ client }) => client);
  const calls = callsOf(history);
  // A client may be killed while it is stalled, so a wait that never ended counts until its last sign of life.
  const lastSigns = new Map<string | undefined, Entry>();
  for (const entry of history) {
    if ('call' in entry && entry.type !== 'stored' && entry.type !== 'refused') {
      lastSigns.set(calls.get(entry.call)?.asked.client, entry);
    }
  }
  for (const { asked, granted, ended } of calls.values()) {
    // A single flight's work may start after its first caller has given up.
    const over = granted && granted.at < (ended?.at ?? Infinity) ? granted : ended;
    const until = (over ?? lastSigns.get(asked.client) ?? asked).at;
    let dueAt = asked.at + asked.waitMs;
    for (const { since, at } of stalls.get(asked.client) ?? []) {
      if (since < Math.min(until, dueAt + ALLOWANCE_MS)) dueAt = Math.max(dueAt, at);
    }
    yield { asked, over, lateMs: until - dueAt };
  }
}

function* waitsEnd(history: Entry[]): Iterable<Finding> {
  for (const { asked, over, lateMs } of overruns(history)) {
    if (lateMs > ALLOWANCE_MS)
      yield [`A wait outlasted its deadline by ${Math.round(lateMs)} ms.`, asked, over];
  }
}

function* onlyOutagesCount(history: Entry[]): Iterable<Finding> {
  for (const left of only(history, 'left')) {
    const outageMs = outageBefore(history, left);
    if (outageMs < SHORTEST_OUTAGE_MS)
      yield [`${left.client} gave up after an outage of ${Math.round(outageMs)} ms.`, left];
  }
}

function* keepersGiveWay(history: Entry[]): Iterable<Finding> {
  for (const { first, queued, late } of lateGrants(history))
    yield [`${late.key} was kept from a waiter.`, first, queued, late.asked, late.granted];
}

function* flightsShareRealResults(history: Entry[]): Iterable<Finding> {
  const calls = callsOf(history);
  for (const { asked, ended } of calls.values()) {
    if (asked.job !== 'singleflight' || ended?.outcome !== 'ok') continue;
    const run = calls.get(ended.result ?? '');
    const isReal = run?.asked.job === 'singleflight' && run.worked && run.worked.at <= ended.at;
    if (!isReal) yield ['A single flight gave a result that no finished work had made.', asked, ended];
  }
}

function* clientsStayWell(history: Entry[]): Iterable<Finding> {
  const calls = callsOf(history);
  for (const ended of only(history, 'ended')) {
    // A wait ends so if the key was not found busy: a reply was overdue, or a grant ran out before it could be used.
    const asked = calls.get(ended.call)?.asked;
    if (ended.outcome === 'queue_full' && asked && wasDisturbed(history, asked, ended.at)) continue;
    if (!EXPECTED_OUTCOMES.includes(ended.outcome))
      yield ['A call failed in a way that no fault explains.', ended];
  }
  for (const exited of only(history, 'exited')) {
    if (exited.status !== 0 && !exited.killed) yield [`${exited.client} crashed.`, exited];
    else if (exited.stderr) yield [`${exited.client} wrote to stderr.`, exited];
  }
}

function* everythingRecovers(history: Entry[]): Iterable<Finding> {
  for (const stuck of only(history, 'stuck'))
    yield [`The run waited in vain for ${stuck.waitingFor}.`, stuck];
  const [calm] = only(history, 'calm');
  const [settled] = only(history, 'settled');
  if (!calm || !settled) return yield ['The history stops before the end of the run.', history.at(-1)];

  if (settled.busyKeys.length > 0) yield [`${settled.busyKeys.join(', ')} never drained.`, settled];
  const successes = [...callsOf(history).values()].filter(
    ({ asked, ended }) => asked.at > calm.at && ended?.outcome === 'ok',
  );
  for (const client of calm.clients) {
    const missing = JOBS.filter(
      (job) => !successes.some(({ asked }) => asked.client === client && asked.job === job),
    );
    if (missing.length > 0) yield [`After the faults, ${client} finished no ${missing.join(', ')}.`, calm];
  }
}

const CHECKS: Record<string, Check> = {
  updates: updatesSurvive,
  balance: transfersBalance,
  fences: fencesRise,
  limits: limitsHold,
  leases: leasesLast,
  deadlines: waitsEnd,
  outages: onlyOutagesCount,
  fairness: keepersGiveWay,
  flights: flightsShareRealResults,
  once: successesAreSingle,
  clients: clientsStayWell,
  recovery: everythingRecovers,
};

/** Every broken promise in a history, with the lines that show it. */
export function violationsIn(history: Entry[]) {
  return Object.entries(CHECKS).flatMap(([check, find]) =>
    [...find(history)].map(([message, ...lines]) => ({
      check,
      message,
      lines: lines.filter((line) => line !== undefined).sort((a, b) => a.at - b.at),
    })),
  );
}
