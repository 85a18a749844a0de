// One client process. It uses the built package as an application would, and reaches the store over IPC.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Attempt, createLocks, type Lease, LockError, type MultiLease } from 'herdlock';
import { backendAt } from './backend-at.ts';
import { now } from './clock.ts';
import { type Dice, dice } from './dice.ts';
import { recorder } from './history.ts';
import type { StoreReply, StoreRequest } from './store.ts';
import { JOBS, type Job, type Plan, planFor, TIMEOUT_MS } from './workload.ts';

const LOOK_EVERY_MS = 20;
const STALL_MS = 150;
const SHORT_JOBS = JOBS.filter((job) => !['leader', 'keeper', 'visitor', 'once'].includes(job));
const PLANNED = new Error('The work failed, as planned.');

const { client, seat, seed, historyFile, url, transport, graceMs } = JSON.parse(process.argv[2] as string);
const record = recorder(historyFile);
const token = process.env.HERDLOCK_TOKEN as string;
const locks = createLocks({
  backend: backendAt(url, { token, transport, timeoutMs: TIMEOUT_MS }),
  onEvent({ type }) {
    // This is where a call would be given a narrower lease, if the client had a fallback or a failsafe that grants.
    if (type === 'down' || (type === 'failsafe' && locks.health.state === 'up'))
      record({ type: 'left', client, seat });
  },
});

let calls = 0;
let isCalm = false;
const awaited = new Map<string, (reply: StoreReply) => void>();
const orphaned = () => process.exit(1);
process.on('disconnect', orphaned).on('message', (message: StoreReply | 'calm') => {
  if (message === 'calm') isCalm = true;
  else awaited.get(message.call)?.(message);
});

let ranAt = now();
setInterval(() => {
  const at = now();
  if (at - ranAt > STALL_MS) record({ type: 'stalled', client, since: ranAt }, at);
  ranAt = at;
}, LOOK_EVERY_MS).unref();

function askStore(request: StoreRequest) {
  return new Promise<StoreReply>((resolve) => {
    awaited.set(request.call, resolve);
    process.send?.(request);
  }).finally(() => awaited.delete(request.call));
}

async function work(
  call: string,
  { claims, amounts, holdMs, throws }: Plan,
  lease: Lease | MultiLease | Attempt,
) {
  const fenceOf = (key: string) => ('fenceOf' in lease ? lease.fenceOf(key) : lease.fence) as number;
  const fences = Object.fromEntries(claims.map(({ key }) => [key, fenceOf(key)]));
  record({ type: 'granted', call, fences, attempt: 'attempt' in lease ? lease.attempt : undefined });
  function isLost() {
    const before = now();
    const { aborted } = lease.signal;
    record({ type: 'looked', call, aborted }, aborted ? now() : before);
    return aborted;
  }

  isLost();
  const cells = amounts && (await askStore({ call, fences })).cells;
  const until = now() + holdMs;
  while (!isLost() && !isCalm && now() < until) await sleep(Math.min(LOOK_EVERY_MS, holdMs));
  if (cells) {
    // It writes whatever the signal said, like a holder that is paused just after looking.
    const changes = Object.entries(cells).map(([key, { value, update }], at) => [
      key,
      { value: value + (amounts[at] as number), replaces: update },
    ]);
    await askStore({ call, fences, write: Object.fromEntries(changes) });
    isLost();
  }
  if (throws) throw PLANNED;
  record({ type: 'worked', call });
  return call;
}

/** Gives whether the call succeeded. */
async function attempt(job: Job, choices: Dice) {
  const call = `${client}#${++calls}`;
  const plan = planFor(job, choices);
  const { claims, waitMs, ttlMs, keepMs } = plan;
  const { key, ...share } = claims[0] as Plan['claims'][0];
  // A single flight always has a grace, so the history must state one.
  const options = { waitMs, ttlMs, keepMs, graceMs: graceMs ?? (job === 'singleflight' ? ttlMs : undefined) };
  const run = (lease: Lease | MultiLease | Attempt) => work(call, plan, lease);

  const onQueued = job === 'visitor' ? () => record({ type: 'queued', call }) : undefined;

  record({ type: 'asked', client, seat, call, job, claims, ...options });
  try {
    let result: string | undefined;
    if (job === 'singleflight') result = await locks.singleflight(key, run, options);
    else if (job === 'once') result = await locks.once(key, run, { waitMs, ttlMs, graceMs });
    else if (claims.length > 1) await locks.withLock(claims, run, options);
    else await locks.withLock(key, run, { ...options, ...share, onQueued });
    record({ type: 'ended', call, outcome: 'ok', result });
    return true;
  } catch (error) {
    const known = error === PLANNED ? 'threw' : error instanceof LockError && error.code;
    record({
      type: 'ended',
      call,
      outcome: known || `${(error as Error).stack}`,
      message: (error as Error).message,
    });
    await sleep(choices.between(20, 150));
    return false;
  }
}

async function keepBusy(jobs: readonly Job[], stream: number) {
  const choices = dice(seed, `${client}/${stream}`);
  while (!isCalm) {
    await attempt(choices.pick(jobs), choices);
    await sleep(choices.between(0, 20));
  }
}

/** Takes one key in bursts with `keepMs`. It rests between them, so that others can keep the key, but for plain visits. */
async function keepAndVisit() {
  const choices = dice(seed, `${client}/tally`);
  while (!isCalm) {
    const mayKeep = transport !== 'http' && graceMs === undefined;
    const until = now() + (mayKeep ? choices.between(1000, 4000) : 0);
    const callers = Array.from({ length: choices.pick([1, 1, 3]) }, async () => {
      while (!isCalm && now() < until) await attempt('keeper', choices);
    });
    await Promise.all(callers);
    for (let visits = choices.between(1, 2); visits > 0 && !isCalm; visits--) {
      await sleep(choices.between(500, 2500));
      await attempt('visitor', choices);
    }
  }
}

await Promise.all([
  ...[SHORT_JOBS, SHORT_JOBS, SHORT_JOBS, ['leader'] as const, ['once'] as const].map(keepBusy),
  keepAndVisit(),
]);

// The faults are over, so every kind of job must get through again.
await Promise.all(
  JOBS.map(async (job) => {
    const choices = dice(seed, `${client}/${job}`);
    while (!(await attempt(job, choices)));
  }),
);
await locks.close();
// No `process.exit`: a timer or socket that the SDK left behind shows as a client that never ends.
process.off('disconnect', orphaned).disconnect?.();
