// The real SDK, router, object logic and rules run on a virtual clock and network, with every kind of lock and call,
// a memory fallback, `failover` and `quorum`. Each seed is a storm of twelve seconds on a few keys: lost, late and
// repeated requests, broken and half-open sockets, paused and killed clients, hibernation, restarts, late alarms,
// failed writes, and two instances of one object. Clocks drift by up to 2%, and the service's steps by up to 10 ms
// forward and 500 ms back. Separate checks follow the promises throughout, and then see that everything drains. A
// fifth of the seeds have only faults that are no outage: blips, blocked sockets, a slow service, a stalled client,
// and connections that die silently.
//
// In about half of the seeds, some clients also take keys in bursts with `keepMs`. Each grant that a client makes
// itself is held against the frames that have reached it: its fence, the bound above, and the limit on silence.
//
// In about a third, callers also use `once`, `throttle`, caps and head starts. No key may record two successes, nor hand
// out a value that it did not store. No window may hold more than its rate, no grant may pass a cap, and nobody may pass
// a waiter by more than its head start. Every 25th seed is a crowd that keeps several semaphores full, with callers that
// know no gates among them, and no call may deadlock or starve.
//
// Storage, the output gate, alarms and sockets are a model, built from Cloudflare's documentation and from runs on
// workerd. SQLite, scoped tokens, the pool and the command line are not simulated; they have tests on real processes.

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
