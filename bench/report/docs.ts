import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Results } from '../results.ts';
import { ROOT } from '../rig/programs.ts';
import { drawChart, panelsOf } from './chart.ts';
import { costTable, resultTables, summaryTable, targetTable } from './tables.ts';

const CHART = '![Throughput and waiting time of Herdlock and other locks](performance.svg)';

/** The page has the tables of these workloads. The benchmark prints the others. */
const MAIN_WORKLOADS = [
  'contended-20ms',
  'new-key',
  'new-keys',
  'parallel',
  'held-100k',
  'once',
  'throttle-20ms',
  'databases-2ms',
];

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
    targets: targetTable(results),
    cost: costTable(results),
  });
  rewrite(join(ROOT, 'README.md'), { summary: summaryTable(results) });
  writeFileSync(join(ROOT, 'docs', 'performance.svg'), drawChart(panelsOf(results)));
}
