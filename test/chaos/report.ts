import { callsOf } from './calls.ts';
import { ALLOWANCE_MS, overlaps, overruns, type violationsIn } from './checker.ts';
import { type Entry, only } from './history.ts';
import { keptLeases } from './keepers.ts';
import { FAULT_KINDS } from './schedule.ts';
import { onceCalls } from './successes.ts';

const SHOWN_PER_CHECK = 3;

/** What happened, as one `label  count` a line. */
export function summary(history: Entry[]): string {
  const calls = [...callsOf(history).values()];
  const faults = only(history, 'fault');
  const restarts = only(history, 'started').filter(({ name }) => name === 'service');
  const count = <T>(items: Iterable<T>, matches: (item: T) => unknown) => [...items].filter(matches).length;
  const failed = (outcome: string) => count(calls, ({ ended }) => ended?.outcome === outcome);
  const onces = [...onceCalls(history).values()].flat();
  const replays = onces.filter(({ ended }) => ended?.result && ended.result !== ended.call);
  const workedAt = new Map(only(history, 'worked').map(({ call, at }) => [call, at]));
  const latestMs = [...overruns(history)].reduce((most, { lateMs }) => Math.max(most, lateMs), 0);

  const rows: [string, number][] = [
    ['updates', only(history, 'stored').length],
    ['grants', count(calls, ({ granted }) => granted)],
    ['grants from a kept lease', keptLeases(history).flatMap((lease) => lease.slice(1)).length],
    ['results shared', count(calls, ({ ended }) => ended?.result && ended.result !== ended.call)],
    ['successes of once', Object.keys(only(history, 'settled')[0]?.successes ?? {}).length],
    ['later attempts of once', count(onces, ({ granted }) => (granted?.attempt ?? 0) > 1)],
    [
      'successes read after a restart',
      count(replays, ({ asked, ended }) =>
        restarts.some(({ at }) => (workedAt.get(ended?.result ?? '') ?? Infinity) < at && at < asked.at),
      ),
    ],
    ...FAULT_KINDS.map((kind): [string, number] => [
      `fault ${kind}`,
      count(faults, (fault) => fault.kind === kind),
    ]),
    ['stale writes refused', count(only(history, 'refused'), ({ op }) => op === 'write')],
    ['stale reads refused', count(only(history, 'refused'), ({ op }) => op === 'read')],
    ['calls timed out', failed('timeout')],
    ['calls ended as queue_full', failed('queue_full')],
    ['calls unavailable', failed('unavailable')],
    ['times a client gave up', only(history, 'left').length],
    ['leases lost', failed('lease_lost')],
    [
      'leases held through a restart',
      count(
        calls,
        ({ granted, lastHeld }) =>
          granted && lastHeld && restarts.some(({ at }) => granted.at < at && at < lastHeld.at),
      ),
    ],
    ['overlaps excused by graceMs', count(overlaps(history), ({ excused }) => excused)],
    [`most ms past a deadline (of ${ALLOWANCE_MS})`, Math.round(latestMs)],
  ];
  return rows.map(([label, value]) => `${label.padEnd(36)}${`${value}`.padStart(8)}`).join('\n');
}

/** The first few violations of each check, with their lines of the history. */
export function evidence(violations: ReturnType<typeof violationsIn>): string {
  const sections = [...Map.groupBy(violations, ({ check }) => check)].flatMap(([check, found]) => [
    `Check "${check}": ${found.length} found`,
    ...found
      .slice(0, SHOWN_PER_CHECK)
      .flatMap(({ message, lines }) => [
        `  ${message}`,
        ...lines.map((line) => `    ${JSON.stringify(line)}`),
      ]),
  ]);
  return sections.join('\n');
}
