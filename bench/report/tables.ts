// Markdown, padded so that it reads as well in a terminal.
import type { Metric, Results, Usage, WorkloadResult } from '../results.ts';
import type { Spread } from '../statistics.ts';
import { dollarsFor, PRICE } from './prices.ts';
import { judge, type Verdict } from './targets.ts';

const HEADINGS: Record<Metric, string> = {
  cyclesPerSecond: 'Cycles/s',
  callsPerSecond: 'Calls/s',
  shareOfRate: 'Share of the rate',
  mostInWindow: 'Most in a window',
  medianWaitMs: 'Median wait, ms',
  p99WaitMs: 'p99 wait, ms',
  fairness: 'Fairness',
  messages: 'Messages',
  allAnsweredMs: 'All answered, ms',
  cpuMicroseconds: 'CPU per cycle, µs',
  computations: 'Computations',
  nextGrantMs: 'Next grant, ms',
  firstAnswerMs: 'First answer after a kill, ms',
  memoryMiB: 'Memory, MiB',
  plainMs: 'Plain cycle, ms',
  firstMs: 'First call, ms',
  repeatMs: 'Repeat, ms',
  writingRepeats: 'Writes per repeat',
};

export function figure(value: number): string {
  return value.toLocaleString(
    'en-US',
    value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );
}

function withSpread({ median, min, max }: Spread): string {
  return figure(min) === figure(max) ? figure(median) : `${figure(median)} (${figure(min)}–${figure(max)})`;
}

function table(headings: string[], rows: string[][]): string {
  const widths = headings.map((heading, at) =>
    Math.max(heading.length, ...rows.map((row) => row[at]?.length ?? 0)),
  );
  const line = (cells: string[]) =>
    `| ${widths.map((width, at) => (cells[at] ?? '').padEnd(width)).join(' | ')} |`;
  return [headings, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

function workloadTable({ name, title, roundTripMs, systems }: WorkloadResult): string {
  const entries = Object.entries(systems);
  const metrics = (Object.keys(HEADINGS) as Metric[]).filter((metric) =>
    entries.some(([, each]) => each[metric]),
  );
  const rows = entries.map(([system, each]) => [
    system,
    ...metrics.map((metric) => (each[metric] ? withSpread(each[metric]) : '')),
  ]);
  return [
    `### ${title} (\`${name}\`)`,
    ...(roundTripMs ? [`Measured round trip: ${withSpread(roundTripMs)} ms.`] : []),
    table(['System', ...metrics.map((metric) => HEADINGS[metric])], rows),
  ].join('\n\n');
}

export function resultTables({ date, hardware, versions, rounds, workloads }: Results): string {
  const software = Object.entries(versions).map((entry) => entry.join(' '));
  return [
    `Measured on ${date}, on ${hardware}, with ${software.join(', ')}.`,
    "Herdlock's service is `herdlock serve`, in Node, except for `herdlock-workerd`, which is what Cloudflare runs.",
    rounds === 1
      ? 'Each figure is from one round, so small differences are noise.'
      : `Each figure is the median of ${rounds} rounds, with the lowest and the highest in brackets.`,
    ...workloads.map(workloadTable),
  ].join('\n\n');
}

/** The few figures that the README shows. */
export function summaryTable({ workloads }: Results): string {
  const systems = {
    Herdlock: 'herdlock',
    redlock: 'redlock',
    'redis-semaphore': 'redis-semaphore',
    'The same, with fsync': 'redis-semaphore-fsync',
    etcd: 'etcd',
    PoolCounter: 'poolcounterd',
  };
  const row = (label: string, name: string, metric: Metric) => [
    label,
    ...Object.values(systems).map((system) => {
      const measured = workloads.find((each) => each.name === name)?.systems[system]?.[metric];
      return measured ? figure(measured.median) : '';
    }),
  ];
  return table(
    ['', ...Object.keys(systems)],
    [
      row('Contended, cycles a second', 'contended-20ms', 'cyclesPerSecond'),
      row('Contended, p99 wait in ms', 'contended-20ms', 'p99WaitMs'),
      row('Alone, cycles a second', 'alone', 'cyclesPerSecond'),
    ],
  );
}

export function targetTable(results: Results): string {
  return verdictTable(judge(results));
}

export function verdictTable(verdicts: Verdict[]): string {
  const rows = verdicts.map(({ workload, what, goal, value, verdict }) => [
    `\`${workload}\``,
    what,
    goal,
    value === null ? '' : String(Number(value.toFixed(3))),
    verdict === 'missed' ? '**missed**' : verdict,
  ]);
  return table(['Workload', 'Measure', 'Target', 'This run', 'Verdict'], rows);
}

function costRow(scenario: string, usage: Usage): string[] {
  const { rows, requests, socketMessages, awakeSeconds } = usage;
  const dollars = [dollarsFor(usage), awakeSeconds * PRICE.awakeSecond].map(
    (amount) => `$${amount.toFixed(3)}`,
  );
  return [scenario, ...[rows, requests, socketMessages].map((count) => count.toFixed(3)), ...dollars];
}

export function costTable({ cost }: Results): string {
  if (!cost) return '';
  return table(
    ['Per cycle', 'Rows written', 'Requests', 'Socket messages', 'A million cycles', 'Their time awake'],
    [
      costRow('One client', cost.alone),
      costRow('32 contenders', cost.contended),
      costRow('One client, HTTP only', cost.overHttp),
      costRow('One client, `keepMs`, ten a second', cost.kept),
    ],
  );
}
