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
  --write        put the figures into docs/performance.md and redraw its chart`;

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
      (each) => only.includes(each.name) && each.systems.some((name) => picked.includes(name)),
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
if (write && failed) console.error('The docs are left as they were, since a round failed.');
else if (write) writeDocs(results);
// A failed round may leave clients behind that would keep the process alive.
process.stdout.write(`${sections.filter(Boolean).join('\n\n')}\n`, () => process.exit(failed ? 1 : 0));
