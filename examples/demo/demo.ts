// Starts the service and several real processes, and counts what the lock does for them.
// Usage: npm run demo
import { type ChildProcess, fork } from 'node:child_process';
import { on } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, edge } from 'herdlock';
import { startService } from 'herdlock/testing';

const PROCESSES = 4;
const UPDATES_EACH = 100;
const HERD_EACH = 50;

const folder = mkdtempSync(join(tmpdir(), 'herdlock-demo-'));
const { url, token, stop } = await startService();
const locks = createLocks({ backend: edge({ url, token }) });
const children: ChildProcess[] = [];

function start(...args: (string | number)[]): { child: ChildProcess; next(): Promise<unknown> } {
  const env = { ...process.env, HERDLOCK_URL: url, HERDLOCK_TOKEN: token };
  const child = fork(new URL('actor.ts', import.meta.url), args.map(String), { env });
  children.push(child);
  const news = on(child, 'message', { close: ['disconnect'] });
  async function next(): Promise<unknown> {
    const { done, value } = await news.next();
    if (done) throw new Error(`Process ${child.pid} ended early.`);
    return value[0];
  }
  return { child, next };
}

async function untilWaiting(key: string, count: number): Promise<void> {
  for (let tries = 0; (await locks.inspect(key)).waiting < count; tries++) {
    if (tries > 3000) throw new Error(`${count} callers never queued for ${key}.`);
    await sleep(20);
  }
}

async function countTogether(part: string): Promise<string> {
  const file = join(folder, part);
  writeFileSync(file, '0');
  const actors = Array.from({ length: PROCESSES }, () => start(part, file, UPDATES_EACH));
  await Promise.all(actors.map(({ next }) => next()));
  for (const { child } of actors) child.send('go');
  await Promise.all(actors.map(({ next }) => next()));
  const count = Number(readFileSync(file, 'utf8'));
  return `the file says ${count}, so ${PROCESSES * UPDATES_EACH - count} updates were lost`;
}

async function serveHerd(): Promise<string> {
  const file = join(folder, 'computations');
  const first = start('herd', file, 1);
  await first.next();
  const herd = Array.from({ length: PROCESSES }, () => start('herd', file, HERD_EACH));
  await untilWaiting('report', PROCESSES * HERD_EACH);
  first.child.send('go');
  const results = (await Promise.all(herd.map(({ next }) => next()))).flat();
  const computations = readFileSync(file, 'utf8').trim().split('\n').length;
  return `${results.length} callers were answered, with ${new Set(results).size} result from ${computations} computation`;
}

async function killHolder(): Promise<string> {
  const holder = start('hold');
  const oldFence = await holder.next();
  const waiter = start('hold');
  await untilWaiting('job', 1);
  const killedAtMs = performance.now();
  holder.child.kill('SIGKILL');
  const newFence = await waiter.next();
  return `the next waiter held it ${Math.round(performance.now() - killedAtMs)} ms later (fence ${oldFence}, then ${newFence})`;
}

try {
  console.log(`1. ${PROCESSES} processes each add 1 to a counter file ${UPDATES_EACH} times.`);
  console.log(`   Without the lock ${await countTogether('count-unlocked')}.`);
  console.log(`   With the lock ${await countTogether('count-locked')}.`);
  console.log(
    `2. ${PROCESSES * HERD_EACH} callers in ${PROCESSES} processes queue for a report that is being computed.`,
  );
  console.log(`   ${await serveHerd()}.`);
  console.log('3. A holder with a 60 s lease and graceMs: 0 is killed with SIGKILL.');
  console.log(`   Then ${await killHolder()}.`);
} finally {
  for (const child of children) child.kill('SIGKILL');
  await locks.close();
  await stop();
  rmSync(folder, { recursive: true, force: true });
}
