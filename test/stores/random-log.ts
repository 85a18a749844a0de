import {
  type Command,
  readRows,
  wakeUpName,
  writeCommand,
  writeEntry,
} from '../../sdk/backends/log/format.ts';
import { Replica } from '../../sdk/backends/log/replica.ts';
import { Chance } from '../simulation/world/chance.ts';

const SESSIONS = ['a', 'b', 'c', 'd'];

/** Plays a row, and returns what it decided: each reply without its wording, and then who holds and waits. */
export function outcomeOf(replica: Replica, row: string): string {
  const replies = replica.apply(readRows([row]).entries[0]).map(({ socket, ref, message }) => {
    const { status, fence, validForMs, reason, count, value, attempt, omitted, atMs, retryAfterMs } = message;
    return [
      socket,
      ref,
      status,
      fence,
      validForMs,
      reason,
      count,
      value,
      attempt,
      omitted,
      atMs,
      retryAfterMs,
    ]
      .filter((each) => each !== undefined)
      .join(':');
  });
  const holders = [...replica.state.holders.values()].map(({ id, ended }) => (ended ? `(${id})` : id));
  // Equal deadlines may pass in either order.
  return `${replies.sort().join(' ')} | ${holders.join(' ')} | ${[...replica.state.waiters()].map(({ id }) => id).join(' ')}`;
}

/** Returns the rows of a log that uses every rule, with repeats, deaths, silences and equal deadlines. */
export function randomLog(seed: number, length: number, format = 1): string[] {
  const chance = new Chance(seed);
  const replica = new Replica();
  const rows: string[] = [];
  let ids = 0;
  let refs = 0;

  function commandOfFormat2(old: string): Command {
    const { once, rate } = replica.state.records ?? {};
    const roll = chance.fraction();
    const asAdmin = (request): Command => [0, chance.whole(refs, refs + 1), request];
    if (roll < 0.08) return asAdmin({ op: 'forget' });
    if (roll < 0.16)
      return asAdmin({
        op: 'set-limit',
        limit: chance.pick([null, null, 0, 2]),
        forMs: chance.maybe(0.7, 900),
      });
    if (roll < 0.26 && once?.id)
      return [
        Number(once.id),
        ++refs,
        { op: 'release', id: once.id, done: true, ...chance.pick([{ value: 7 }, { omitted: true }]) },
      ];
    if (roll < 0.36 && rate?.recent.length) {
      const [id, atMs, cost] = chance.pick(rate.recent);
      return [Number(id), ++refs, { op: 'settle', id, atMs, cost, perMs: 2000, actual: chance.whole(0, 4) }];
    }
    const id = chance.hits(0.1) ? old : `${++ids}`;
    const request = chance.pick([
      { op: 'acquire-once', fingerprint: chance.maybe(0.2, 'other'), retainMs: 1500, ttlMs: 500 },
      { op: 'throttle', rate: 4, perMs: 2000, cost: chance.whole(1, 3) },
    ]);
    const terms = { waitMs: chance.pick([0, 500, 20_000]), headStartMs: chance.maybe(0.3, 800) };
    return [Number(id), ++refs, { ...request, id, ...terms }];
  }

  function command(): Command {
    const { holders } = replica.state;
    const present = [...holders.keys(), ...[...replica.state.waiters()].map(({ id }) => id)];
    const old = present.length > 0 && chance.hits(0.8) ? chance.pick(present) : `${chance.whole(0, ids)}`;
    if (format === 2 && chance.hits(0.6)) return commandOfFormat2(old);
    const roll = chance.fraction();
    if (roll < 0.04) return [Number(old)];
    if (roll < 0.07)
      return [0, chance.whole(refs, refs + 1), { op: 'force-release', fence: holders.get(old)?.fence }];
    if (roll < 0.2)
      return [
        Number(old),
        ++refs,
        {
          op: 'renew',
          id: old,
          forMs: chance.maybe(0.2, 700),
          ttlMs: chance.maybe(0.4, chance.pick([100, 60_000])),
        },
      ];
    if (roll < 0.48) {
      const how = chance.pick([{}, {}, { unused: true }, { done: true }, { done: true, value: 'é' }]);
      return [Number(old), ++refs, { op: 'release', id: old, ...how }];
    }
    const id = roll < 0.58 ? old : `${++ids}`;
    const terms = {
      ...chance.pick([{}, {}, { shared: true }, { limit: 3 }, { limit: 3, weight: 2 }]),
      waitMs: chance.pick([undefined, 0, 500, 120_000]),
      ttlMs: chance.pick([undefined, 500, 60_000]),
      graceMs: chance.maybe(0.3, chance.pick([0, 300])),
      minHoldMs: chance.maybe(0.15, 2000),
      maxQueue: chance.maybe(0.1, 2),
    };
    return [Number(id), ++refs, { op: chance.pick(['acquire-for-me', 'acquire-for-any']), id, ...terms }];
  }

  while (rows.length < length) {
    const previous = replica.position;
    const gapUs = chance.hits(0.04)
      ? chance.pick([9_999_000, 29_000_000])
      : chance.pick([1, 100_000, 500_000, 123_457]);
    const commands = Array.from({ length: chance.pick([0, 1, 1, 1, 3]) }, command);
    if (commands.length > 0 && chance.hits(0.1)) commands.push(commands[0]);
    const entry = writeEntry(
      chance.pick(SESSIONS),
      rows.length,
      chance.pick([0, 1, 1, 1, 2]),
      commands.map(writeCommand),
      undefined,
      format,
    );
    const dead = chance.hits(0.1) ? [wakeUpName(chance.pick(SESSIONS), 1)] : [];
    rows.push(
      `[${(previous || 1_800_000_000_000_000) + gapUs},${previous},${JSON.stringify(dead)},${entry}]`,
    );
    outcomeOf(replica, rows.at(-1));
  }
  return rows;
}
