import { parseArgs } from 'node:util';
import { runSeed } from './run-seed.ts';
import { describeFailure, Totals } from './totals.ts';

const USAGE = `Usage: npm run simulate -- [options]
  --seed N      replay one seed, and print its trace
  --seeds N     run N seeds (default 500)
  --seconds N   run seeds for N seconds
  --from N      the first seed (default 1)`;

if (process.argv.includes('--help')) {
  console.log(USAGE);
  process.exit();
}

function readFlags(): Partial<Record<'seed' | 'seeds' | 'seconds' | 'from', number>> {
  const flag = { type: 'string' } as const;
  try {
    const { values } = parseArgs({ options: { seed: flag, seeds: flag, seconds: flag, from: flag } });
    return Object.fromEntries(
      Object.entries(values).map(([name, text]) => {
        if (!/^[1-9]\d{0,8}$/.test(text))
          throw new Error(`--${name} must be a whole number from 1 to 999999999.`);
        return [name, Number(text)];
      }),
    );
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    process.exit(64);
  }
}

const { seed, seconds = Infinity, seeds = seconds === Infinity ? 500 : Infinity, from = 1 } = readFlags();
const totals = new Totals();
const startedAtMs = performance.now();
const elapsedSeconds = () => (performance.now() - startedAtMs) / 1000;

do {
  const run = await runSeed(seed ?? from + totals.seeds, seed !== undefined);
  totals.add(run);
  if (run.failure) {
    console.log(seed ? describeFailure(run) : describeFailure(await runSeed(run.seed, true), 60));
    process.exitCode = 1;
  } else if (seed) console.log(`${run.trace.join('\n')}\n`);
} while (!seed && !process.exitCode && totals.seeds < seeds && elapsedSeconds() < seconds);

if (!process.exitCode) console.log(`${totals}, no violation, in ${elapsedSeconds().toFixed(1)} s`);
