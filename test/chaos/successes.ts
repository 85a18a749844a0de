// The promises of `once`. The work returns the name of its call, so every value says which run made it.
import { type Call, callsOf } from './calls.ts';
import { type Entry, type EntryOf, type Finding, only } from './history.ts';

/** The calls of `once`, by their key. */
export function onceCalls(history: Entry[]): Map<string, Call[]> {
  const calls = [...callsOf(history).values()].filter(({ asked }) => asked.job === 'once');
  return Map.groupBy(calls, ({ asked }) => asked.claims[0]?.key as string);
}

/** Judges each key's calls by the success that it holds at the end of the run. */
export function* successesAreSingle(history: Entry[]): Iterable<Finding> {
  const [settled] = only(history, 'settled');
  if (!settled) return;
  for (const [key, calls] of onceCalls(history)) {
    const fenceOf = ({ fences }: EntryOf<'granted'>) => fences[key] as number;
    const stored = settled.successes[key];
    const winner = calls.find(({ asked }) => asked.call === stored);
    if (stored !== undefined && !winner?.worked)
      yield [`${key} holds the success of ${stored}, which no finished work had made.`, winner?.asked];
    if (winner?.ended?.outcome === 'lease_lost')
      yield [`${stored} was told that its success was not stored, but it was.`, winner.ended];

    for (const { asked, granted, ended } of calls) {
      if (ended?.outcome === 'ok' && (stored === undefined || ended.result !== stored))
        yield [`A caller of ${key} got ${ended.result}, but it holds ${stored ?? 'nothing'}.`, asked, ended];
      if (granted && winner?.granted && fenceOf(granted) > fenceOf(winner.granted))
        yield [`The work of ${key} ran again after its success.`, winner?.granted, granted];
    }

    const grants = calls.flatMap(({ granted }) => granted ?? []);
    grants.sort((a, b) => fenceOf(a) - fenceOf(b));
    for (const [at, granted] of grants.entries()) {
      const previous = grants[at - 1];
      if ((granted.attempt ?? 0) <= (previous?.attempt ?? 0))
        yield [`An attempt at ${key} was not counted.`, previous, granted];
    }
  }
}
