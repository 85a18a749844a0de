import type { Metric, Results } from '../results.ts';
import type { Spread } from '../statistics.ts';
import { figure } from './tables.ts';

export interface Panel {
  title: string;
  unit: string;
  bars: [system: string, value: Spread][];
}

const RATE = 'cycles a second; longer is better';
const WAIT = 'p99 wait in ms; shorter is better';
const PANELS: [workload: string, metric: Metric, unit: string][] = [
  ['contended-20ms', 'cyclesPerSecond', RATE],
  ['contended-20ms', 'p99WaitMs', WAIT],
  ['contended', 'cyclesPerSecond', RATE],
  ['contended', 'p99WaitMs', WAIT],
  ['new-key', 'cyclesPerSecond', RATE],
  ['new-keys', 'cyclesPerSecond', RATE],
];

const MARGIN = 20;
const PANEL_WIDTH = 420;
const LABEL_WIDTH = 155;
const BAR_WIDTH = 200;
const HEADING_HEIGHT = 46;
const ROW_HEIGHT = 21;

// It brings its own background, since a page's theme need not be the one that the browser reports.
const STYLE = `
text { font: 13px system-ui, sans-serif; fill: #1f2328 } line { stroke: #1f2328 } rect { fill: #b6bfc9 }
.paper { fill: #fff } .unit { fill: #59636e } .title, .own text { font-weight: 600 } .own rect { fill: #2f81f7 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } line { stroke: #f0f6fc } rect { fill: #4d5661 } .paper { fill: #0d1117 } .unit { fill: #9198a1 }
}
`;

const escaped = (text: string) => text.replace(/[<>&"']/g, (character) => `&#${character.charCodeAt(0)};`);

function drawBars({ bars }: Panel): string[] {
  const longest = Math.max(...bars.map(([, { max }]) => max)) || 1;
  const length = (value: number) => Math.round((value / longest) * BAR_WIDTH * 10) / 10;
  return bars.map(([system, { median, min, max }], row) =>
    [
      `<g transform="translate(${LABEL_WIDTH} ${HEADING_HEIGHT + row * ROW_HEIGHT})"${system === 'herdlock' ? ' class="own"' : ''}>`,
      `<text x="-8" y="12" text-anchor="end">${escaped(system)}</text>`,
      `<rect width="${length(median)}" height="15" rx="2"/>`,
      `<line x1="${length(min)}" x2="${length(max)}" y1="7.5" y2="7.5"/>`,
      `<text x="${Math.ceil(length(max)) + 6}" y="12">${figure(median)}</text></g>`,
    ].join(''),
  );
}

export function panelsOf({ workloads }: Results): Panel[] {
  return PANELS.flatMap(([name, metric, unit]) => {
    const workload = workloads.find((each) => each.name === name);
    if (!workload) return [];
    const bars = Object.entries(workload.systems).flatMap(([system, each]): Panel['bars'] =>
      each[metric] ? [[system, each[metric]]] : [],
    );
    return [{ title: workload.title, unit, bars }];
  });
}

/** Bars from zero, two panels abreast. The thin line on a bar spans the rounds. */
export function drawChart(panels: Panel[]): string {
  const panelHeight =
    HEADING_HEIGHT + Math.max(0, ...panels.map(({ bars }) => bars.length)) * ROW_HEIGHT + 10;
  const width = 2 * (MARGIN + PANEL_WIDTH);
  const height = 2 * MARGIN + Math.ceil(panels.length / 2) * panelHeight;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img">`,
    '<title>Throughput and waiting time of Herdlock and other locks</title>',
    `<style>${STYLE}</style>`,
    `<rect class="paper" width="${width}" height="${height}" rx="6"/>`,
    ...panels.flatMap((panel, at) => [
      `<g transform="translate(${MARGIN + (at % 2) * PANEL_WIDTH} ${MARGIN + Math.floor(at / 2) * panelHeight})">`,
      `<text class="title" y="14">${escaped(panel.title)}</text>`,
      `<text class="unit" y="32">${escaped(panel.unit)}</text>`,
      ...drawBars(panel),
      '</g>',
    ]),
    '</svg>\n',
  ].join('\n');
}
