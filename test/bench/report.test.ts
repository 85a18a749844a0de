import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { drawChart } from '../../bench/report/chart.ts';
import { replaceBetweenMarkers, targetSummary } from '../../bench/report/docs.ts';
import { costTable, summaryTable } from '../../bench/report/tables.ts';
import { judge } from '../../bench/report/targets.ts';

const steady = (value) => ({ median: value, min: value, max: value });

test('text in the chart stays text', () => {
  const text = `</text><script a="b">&'`;
  const svg = drawChart([{ title: text, unit: text, bars: [[text, steady(1)]] }]);
  expect(svg).not.toContain('<script');
  expect(svg.split('&#60;/text&#62;&#60;script a=&#34;b&#34;&#62;&#38;&#39;')).toHaveLength(4);
});

test('a target is met or missed by its ratio, and is not judged without its peer', () => {
  const verdicts = (rates) => {
    const systems = Object.fromEntries(
      Object.entries(rates).map(([name, rate]) => [name, { cyclesPerSecond: steady(rate) }]),
    );
    return judge({ workloads: [{ name: 'alone', systems }] })
      .filter(({ workload }) => workload === 'alone' || workload === 'cost')
      .map(({ verdict }) => verdict);
  };
  const noCost = Array(5).fill('not measured');
  const kept = { 'herdlock-keep': 1000, redlock: 100, 'redis-semaphore': 50 };
  expect(verdicts({ herdlock: 90, 'herdlock-workerd': 90, floor: 100, etcd: 80, ...kept })).toEqual([
    'met',
    'missed',
    'met',
    ...noCost,
  ]);
  expect(verdicts({ 'herdlock-workerd': 80, floor: 100 })).toEqual([
    'missed',
    'not measured',
    'not measured',
    ...noCost,
  ]);
});

test('the page counts and names a missed target that its table leaves out', () => {
  const systems = { herdlock: { computations: steady(2), fairness: steady(1) } };
  const workloads = ['herd', 'contended-20ms'].map((name) => ({ name, systems }));
  const summary = targetSummary(judge({ workloads }));
  expect(summary).toContain('met 1 and **missed 1**');
  expect(summary).not.toContain('| `herd`');
  expect(summary).toContain('The other misses are in `herd`.');
});

test('the price counts rows, requests, and twenty socket messages as one request', () => {
  const usage = { rows: 2, requests: 1, socketMessages: 20, awakeSeconds: 0.5 };
  const table = costTable({ cost: { alone: usage, contended: usage, overHttp: usage, kept: usage } });
  expect(table).toMatch(/\$2\.300 +\| \$0\.800/);
});

test('new figures replace the old and nothing else', () => {
  const page = readFileSync(new URL('../../docs/performance.md', import.meta.url), 'utf8');
  for (const name of ['results', 'targets', 'cost']) {
    const twice = replaceBetweenMarkers(replaceBetweenMarkers(page, name, 'stale figures'), name, '$& $1');
    expect(twice).toBe(replaceBetweenMarkers(page, name, '$& $1'));
    expect(twice).toContain('\n$& $1\n');
    expect(twice.match(/^## .*/gm)).toEqual(page.match(/^## .*/gm));
  }
  expect(() => replaceBetweenMarkers('no markers', 'cost', '')).toThrow('lacks');
});

test('the README has a place for its figures', () => {
  const page = readFileSync(new URL('../../README.md', import.meta.url), 'utf8');
  const workloads = [{ name: 'alone', systems: { herdlock: { cyclesPerSecond: steady(1234) } } }];
  const rewritten = replaceBetweenMarkers(page, 'summary', summaryTable({ workloads }));
  expect(rewritten.match(/^\| Alone, cycles a second +\| \S+/gm)).toEqual([expect.stringMatching(/1,234$/)]);
});
