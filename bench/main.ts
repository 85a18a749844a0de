// Each system is warmed up first. Then the systems take turns within each round, in an order that rotates. A round
// opens with an uncounted lead-in, in which callers connect and the queue fills, and waits still open at its end are
// followed to their grant. All servers stay up throughout, so the workloads that leave many alarms behind come last.
// - `herdlock`: the built SDK against `herdlock serve`. `timeoutMs` is 30 s, so that a saturated machine is not taken
//   for an outage.
// - `herdlock-workerd`: the same SDK against the Worker and its Durable Objects, on workerd with a local disk.
// - `herdlock-grace-0`: `herdlock` with `graceMs: 0`.
// - `herdlock-keep`: `herdlock` with `keepMs: 1000`. A cycle on a kept key is granted and released in the client, and
//   writes nothing.
// - `herdlock-sqlite`, `herdlock-memory`: the SDK on its local backends.
// - `herdlock-postgres` and its like: the SDK on that database, by URL. Postgres and MariaDB sync each commit, and
//   Redis does not.
// - `pg_advisory_lock`, `GET_LOCK`: the database's own lock, on one connection for each client. It writes nothing,
//   and has no lease or fence.
// - `memcached-add`: `add` every 10 ms until it succeeds, and `delete` to release.
// - `redis-semaphore`: that package on one Redis, polling every 10 ms.
// - `redlock`: `@sesamecare-oss/redlock` on one Redis, with `retryDelay: 10` and `retryJitter: 10`.
// - `…-fsync`: the same with `appendfsync always`. Without it, Redis can forget a grant in a crash.
// - `etcd`: the lock service of one etcd member, over gRPC, with one lease per client.
// - `poolcounterd`: MediaWiki's daemon, which keeps nothing on disk.
// - `floor`: a bare Durable Object on the same workerd, flags and storage, which writes one row for each message and
//   replies. It excludes nobody: it shows what the platform costs.
// - `floor-alarm`: the same, which also sets one alarm to erase itself.
// - `proper-lockfile`: that package, polling every 10 ms.
// - `async-mutex`: that package's `Mutex`, which has no leases, fences or deadlines to keep.
// - `bottleneck`: that package on one Redis, with `minTime` set to space the calls evenly.
// - `rate-limiter-flexible`: its `RateLimiterRedis`, a fixed window, behind a `RateLimiterQueue` in each client.
// - `eight-keys-20ms`: The same eight keys each time, so that Herdlock has its sockets; `eight-new-keys-20ms` has
//   none. Redlock takes them in one script, etcd one after another.
// - `alternating-20ms`: Each client asks only when the other's release has been acknowledged, which is the worst case
//   for `keepMs`.
// - `crash`: The holder is a process that is killed 200 ms after its grant, with one client waiting.
// - `databases-queue-2ms`: The queue is filled with one caller from each client in turn, so that every hand-over goes
//   to another client.
// - `herd`: 1,000 clients call `singleflight`, or `ACQ4ANY`. Once 999 wait, the computation ends, and the clock runs
//   until all have returned. The floor writes once and sends one word to 1,000 sockets.
// - `new-key`, `new-key-20ms`: The client has been used before, but never the key. The floor is called over
//   kept-alive HTTP.
// - `new-keys`: One client runs 64 callers, each of which takes a new key each time and releases it at once.
// - `held-10k`, `held-100k`: One socket takes that many leases from a new `herdlock serve`, which is then killed and
//   started again. The first answer is timed from that start. Memory is the larger resident size of the two runs.
// - `parallel`: One client runs 1,000 callers, each on a key of its own that it has used before.
//
// To price waiting, 999 clients queue behind one holder and stay idle for 13 s. The rows written meanwhile are
// charged to them. Counting starts once the long hold has put the key on the board, which costs a row and a few
// alarms whether or not anyone waits. The object counts as hibernating if its constructor runs again at the next
// request and it still knows every waiter.

import { parseArgs } from 'node:util';
import { writeDocs } from './report/docs.ts';
import { costTable, resultTables, targetTable } from './report/tables.ts';
import { judge } from './report/targets.ts';
import { type Plan, runPlan } from './run.ts';
import { systems } from './systems/index.ts';
import { workloads } from './workloads/index.ts';

const workloadNames = [...workloads.map(({ name }) => name), 'cost'];
const systemNames = systems.map(({ name }) => name);

const USAGE = `Usage: npm run bench -- [options]

  --only A,B     workloads: ${workloadNames.join(', ')}
  --systems A,B  systems: ${systemNames.join(', ')}
  --rounds N     how often each is measured (default 3)
  --seconds S    the length of a round (default: each workload's own)
  --json         print the figures as JSON
  --write        run what the docs show, and put the figures into docs/performance.md, its chart and README.md`;

function pick(flag: string, list: string | undefined, known: string[]): string[] {
  const names = list?.split(',').map((name) => name.trim()) ?? known;
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`${flag} does not know ${JSON.stringify(unknown)}.`);
  return known.filter((name) => names.includes(name));
}

function readFlags() {
  const text = { type: 'string' } as const;
  const toggle = { type: 'boolean' } as const;
  const { values } = parseArgs({
    options: {
      only: text,
      systems: text,
      rounds: text,
      seconds: text,
      json: toggle,
      write: toggle,
      help: toggle,
    },
  });
  const only = pick('--only', values.only, workloadNames);
  const picked = pick('--systems', values.systems, systemNames);
  const plan: Plan = {
    workloads: workloads.filter(
      (each) =>
        only.includes(each.name) &&
        !(values.write && each.unpublished) &&
        each.systems.some((name) => picked.includes(name)),
    ),
    systems: picked,
    cost: only.includes('cost') && picked.includes('herdlock'),
    rounds: Number(values.rounds ?? 3),
    seconds: values.seconds === undefined ? undefined : Number(values.seconds),
  };
  if (!Number.isInteger(plan.rounds) || plan.rounds < 1)
    throw new Error('--rounds takes a whole number from 1.');
  if (plan.seconds !== undefined && !(plan.seconds > 0 && plan.seconds <= 600)) {
    throw new Error('--seconds takes a number above 0, up to 600.');
  }
  if (plan.workloads.length === 0 && !plan.cost)
    throw new Error('None of these systems runs these workloads.');
  if (values.write && (values.only || values.systems)) {
    throw new Error('--write replaces every figure, so it cannot go with --only or --systems.');
  }
  return { ...values, plan };
}

function flagsOrExit(): ReturnType<typeof readFlags> {
  try {
    const flags = readFlags();
    if (!flags.help) return flags;
    console.log(USAGE);
    return process.exit(0);
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    return process.exit(64);
  }
}

const { plan, json, write } = flagsOrExit();
// Exiting, unlike dying of the signal, stops the servers and removes their data.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));

const results = await runPlan(plan, (text) =>
  console.error(`[${process.uptime().toFixed(0).padStart(3)} s] ${text}`),
);
const failed = results.failures.length > 0;
const sections = json
  ? [JSON.stringify({ ...results, targets: judge(results) }, null, 2)]
  : [
      resultTables(results),
      costTable(results),
      targetTable(results),
      ...results.skipped.map((text) => `Not measured: ${text}`),
      ...results.failures.map((text) => `FAILED: ${text}`),
    ];
if (write) writeDocs(results);
// A failed round may leave clients behind that would keep the process alive.
process.stdout.write(`${sections.filter(Boolean).join('\n\n')}\n`, () => process.exit(failed ? 1 : 0));
