/** The totals and the chart. They cover every key that the token may see, whatever the filter. */
import { byId, setText } from './dom.browser.js';
import { LIVE_MS } from './feed.browser.js';
import { duration } from './format.browser.js';

const CHART_SECONDS = 120;

const waitingIn = (keys) => keys.reduce((sum, { waiting }) => sum + waiting, 0);

/** Splits samples into runs with no gap. `countOf` returns undefined for a sample that does not know. */
function runsOf(samples, countOf) {
  const runs = [];
  let last;
  for (const sample of samples) {
    const count = countOf(sample);
    if (count !== undefined) {
      if (!last || sample.atMs - last.atMs >= LIVE_MS) runs.push([]);
      runs.at(-1).push({ atMs: sample.atMs, count });
    }
    last = count === undefined ? undefined : sample;
  }
  return runs;
}

export class Overview {
  /** One for each answer or failure. Those that brought no live data have only their time. */
  #samples = [];

  record(list) {
    const atMs = Date.now();
    if (list.isLive) {
      const { keys, full } = list.data;
      const byKey = new Map(keys.map(({ key, waiting, stale }) => [key, stale ? undefined : waiting]));
      this.#samples.push({ atMs, waiting: waitingIn(keys), byKey, full });
    } else this.#samples.push({ atMs });
    this.#samples = this.#samples.filter(
      (sample) => sample.atMs <= atMs && atMs - sample.atMs < CHART_SECONDS * 1000,
    );
  }

  show(list, chosenKey) {
    const { keys, full } = list?.data ?? {};
    const orMore = full ? '+' : '';
    byId('overview').classList.toggle('stale', !list?.isLive);
    setText(byId('total-waiting'), keys ? `${waitingIn(keys)}${orMore}` : '–');
    setText(byId('total-keys'), keys ? `${keys.length}${orMore}` : '–');
    setText(
      byId('longest-hold'),
      keys?.some(({ holding }) => holding > 0)
        ? duration(Math.max(...keys.map(({ heldMs }) => heldMs)))
        : '–',
    );
    this.#drawChart(list?.isLive ? waitingIn(keys) : undefined, chosenKey);
  }

  #drawChart(waitingNow, chosenKey) {
    const nowMs = Date.now();
    const xOf = ({ atMs }) => CHART_SECONDS - (nowMs - atMs) / 1000;
    const samples = this.#samples.filter((sample) => xOf(sample) >= 0);
    const most = Math.max(0, ...samples.map(({ waiting = 0 }) => waiting));
    const step = 10 ** Math.floor(Math.log10(most || 1));
    const top = Math.max(4, Math.ceil(most / step) * step);
    // The last step, of no length, draws a lone sample as a dot.
    const line = (run) =>
      `M${run.map((point) => `${xOf(point)} ${100 - (100 * point.count) / top}`).join('L')}h0`;
    const draw = (id, paths) => byId(id).setAttribute('d', paths.join(''));

    const all = runsOf(samples, ({ waiting }) => waiting);
    // A key that is not listed has no waiters, unless the board had no room for it.
    const ofKey = ({ byKey, full }) => (byKey?.has(chosenKey) || full !== false ? byKey?.get(chosenKey) : 0);
    const gaps = all.flatMap((run, at) => {
      const next = all[at + 1];
      if (!next && waitingNow !== undefined) return [];
      return `M${xOf(run.at(-1))} 0H${next ? xOf(next[0]) : CHART_SECONDS}V100H${xOf(run.at(-1))}Z`;
    });
    draw('chart-all', all.map(line));
    draw(
      'chart-area',
      all.map((run) => `${line(run)}V100H${xOf(run[0])}Z`),
    );
    draw('chart-key', chosenKey ? runsOf(samples, ofKey).map(line) : []);
    draw('chart-gaps', gaps);

    byId('chart').ariaLabel =
      `Waiters over the last two minutes: ${waitingNow ?? 'not known'} now, ${most} at most`;
    byId('legend-key').hidden = !chosenKey;
    byId('legend-gap').hidden = gaps.length === 0;
    setText(byId('chart-top'), top);
  }
}
