import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Results } from '../results.ts';
import { ROOT } from '../rig/programs.ts';
import { drawChart, panelsOf } from './chart.ts';
import { costTable, resultTables, summaryTable, verdictTable } from './tables.ts';
import { judge, type Verdict } from './targets.ts';

const CHART = '![Throughput and waiting time of Herdlock and other locks](performance.svg)';

/** The page has the tables of these workloads. The benchmark prints the others. */
const MAIN_WORKLOADS = [
  'contended-20ms',
  'new-key',
  'parallel',
  'held-100k',
  'once',
  'throttle-20ms',
  'databases-2ms',
];

/** The page has the targets that bear on a user's choice of a lock, whether they are met or not. */
const MAIN_TARGETS = [
  "contended-20ms: throughput ÷ the best peer's",
  "contended-20ms: p99 wait ÷ the best Redis lock's",
  'contended-20ms: fairness',
  'new-key: throughput ÷ that of a Redis that syncs',
  'parallel: throughput ÷ that of a Redis that syncs',
  "alone: throughput with `keepMs` ÷ the better Redis lock's",
  "memory-alone: CPU time per cycle ÷ async-mutex's",
  "sqlite: throughput ÷ proper-lockfile's",
  "databases-2ms: herdlock-postgres's throughput ÷ pg_advisory_lock's",
];

/** Counts every target, and names each workload with a miss that the table leaves out. */
export function targetSummary(verdicts: Verdict[]): string {
  const main = MAIN_TARGETS.map((name) => {
    const found = verdicts.find(({ workload, what }) => `${workload}: ${what}` === name);
    if (!found) throw new Error(`There is no target "${name}".`);
    return found;
  });
  const met = verdicts.filter(({ verdict }) => verdict === 'met');
  const missed = verdicts.filter(({ verdict }) => verdict === 'missed');
  const others = new Set(
    missed.filter((each) => !main.includes(each)).map(({ workload }) => `\`${workload}\``),
  );
  return [
    `Of ${verdicts.length} targets, this run met ${met.length} and **missed ${missed.length}**. The benchmark prints them all.`,
    verdictTable(main),
    ...(others.size > 0 ? [`The other misses are in ${[...others].join(', ')}.`] : []),
  ].join('\n\n');
}

export function replaceBetweenMarkers(page: string, name: string, text: string): string {
  const [opening, closing] = [`<!-- bench:${name} -->`, `<!-- /bench:${name} -->`];
  const start = page.indexOf(opening);
  const end = page.indexOf(closing, start);
  if (start < 0 || end < 0) throw new Error(`The page lacks ${opening} or ${closing}.`);
  return `${page.slice(0, start)}${opening}\n\n${text}\n\n${page.slice(end)}`;
}

function rewrite(path: string, sections: Record<string, string>): void {
  let page = readFileSync(path, 'utf8');
  for (const [name, text] of Object.entries(sections)) page = replaceBetweenMarkers(page, name, text);
  writeFileSync(path, page);
}

export function writeDocs(results: Results): void {
  const skipped = [...results.skipped, ...results.failures].map((text) => `Not measured: ${text}`);
  const workloads = results.workloads.filter(({ name }) => MAIN_WORKLOADS.includes(name));
  rewrite(join(ROOT, 'docs', 'performance.md'), {
    results: [CHART, resultTables({ ...results, workloads }), ...skipped].join('\n\n'),
    targets: targetSummary(judge(results)),
    cost: costTable(results),
  });
  rewrite(join(ROOT, 'README.md'), { summary: summaryTable(results) });
  writeFileSync(join(ROOT, 'docs', 'performance.svg'), drawChart(panelsOf(results)));
}
