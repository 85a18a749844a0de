import { randomUUID } from 'node:crypto';
import { afterAll, expect, onTestFinished } from 'vitest';
import { faultProxy } from '../support/fault-proxy.ts';
import { serve } from '../support/serve.ts';
import { HOUR_MS, routes } from '../support/wire.ts';
import { loading } from './entry-points.ts';

/** This runs in the user's project, as text, so it can use nothing else in this file. */
async function job(entries, key) {
  const { createLocks, edge } = entries.herdlock;
  const { HERDLOCK_URL: url, HERDLOCK_TOKEN: token } = process.env;
  // These times are longer than a test, so a timer that kept the process alive would fail it.
  const defaults = { ttlMs: 3_600_000, waitMs: 3_600_000 };
  const patient = () => createLocks({ backend: edge({ url, token, timeoutMs: 3_600_000 }), defaults });

  let count = 0;
  async function increment() {
    const before = count;
    await new Promise((resolve) => setTimeout(resolve, 20));
    count = before + 1;
  }
  await Promise.all([1, 2, 3].map(() => patient().withLock(key, increment)));

  // The same requests must get new answers each time. This client takes its backend from the environment.
  const operator = createLocks();
  const holding = [];
  const look = async () => holding.push((await operator.inspect(key)).holders.length);
  for (const _round of [1, 2]) {
    await patient().acquire(key);
    await look();
    await operator.forceRelease(key);
    await look();
  }

  // The program ends with a lease held, and with its clients open.
  await createLocks({ backend: edge({ url, token, transport: 'websocket' }), defaults }).acquire(key);
  const loaded = Object.keys(entries).filter((name) => Object.keys(entries[name]).length > 0);
  return { count, holding, loaded };
}

/** Returns code that defines `entries` and `job`. */
export const withJob = (by, names?) => `${loading(by, names)}const job = ${job};\n`;

/** Returns a program that prints the job's result. It has no top-level `await` to keep it alive. */
export const program = (by, names?) =>
  `${withJob(by, names)}job(entries, process.env.KEY).then((result) => console.log(JSON.stringify(result)));\n`;

export const resultFor = (loaded) => ({ count: 3, holding: [1, 0, 1, 0], loaded });

const service = await serve();
afterAll(() => service.stop());
const { post, status } = routes(service.url, service.token);

/** Returns a proxy that notes the job's requests, and the variables that lead the job to it. */
export async function wayToService() {
  const proxy = await faultProxy(service);
  onTestFinished(() => proxy.stop());
  return { proxy, env: { HERDLOCK_URL: proxy.url, HERDLOCK_TOKEN: service.token } };
}

/** Holds a new key until the job's three callers wait for it. Returns what `start` returns. */
export async function contend<T>(start: (key: string) => Promise<T>): Promise<T> {
  const key = randomUUID();
  const { id } = await post('acquire-for-me', { key, ttlMs: HOUR_MS });
  let hasEnded = false;
  const outcome = start(key).finally(() => {
    hasEnded = true;
  });
  outcome.catch(() => {});
  await expect.poll(async () => hasEnded || (await status(key)).waiting === 3).toBe(true);
  // A process that its waits did not keep alive would end meanwhile.
  await post('acquire-for-me', { key, waitMs: 300 });
  await post('release', { key, id });
  return outcome;
}

/** A socket that was only tried would have left the waiters to release over HTTP. */
export function expectSockets({ requests }) {
  expect(requests).toContainEqual(expect.stringContaining('GET /v1/socket'));
  expect(requests).not.toContain('POST /v1/release');
}

/** Runs a command whose program is `program`, and checks all that it does and prints. */
export async function expectJob(app, command, loaded) {
  const { proxy, env } = await wayToService();
  const printed = await contend((KEY) => app.run(command, { ...env, KEY }));
  expect(printed).toEqual({ stdout: `${JSON.stringify(resultFor(loaded))}\n`, stderr: '' });
  expectSockets(proxy);
}
