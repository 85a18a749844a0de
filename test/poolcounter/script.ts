import { isDeepStrictEqual } from 'node:util';
import * as fc from 'fast-check';
import { dial } from './wire.ts';

const CONNECTIONS = 8;

/** Each key keeps one `workers maxqueue`, as a MediaWiki pool does. */
const POOLS = ['mutex 1 5', 'pair 2 4', 'no-queue 2 2', 'narrow 3 1', '\xff 1 3'];
const BAD_LINES = ['', 'acq4me k 1 1', 'ACQ4ME', 'ACQ4ME k', 'ACQ4ANY k 0 1', 'ACQ4ME k 1 0 5'];

const acquire = fc
  .tuple(
    fc.constantFrom('ACQ4ME', 'ACQ4ANY'),
    fc.constantFrom(...POOLS, POOLS[0], POOLS[0], POOLS[1]),
    fc.constantFrom(0, 600, 600, 600),
  )
  .map((words) => words.join(' '));

/** A `line` of null hangs up, and dials again. `pick` chooses who sends it, and `wild` lets that be anyone. */
const step = fc.record({
  pick: fc.nat(),
  wild: fc.constantFrom(true, false, false, false),
  line: fc.oneof(
    { weight: 10, arbitrary: acquire },
    { weight: 6, arbitrary: fc.constant('RELEASE') },
    { weight: 2, arbitrary: fc.constant(null) },
    { weight: 1, arbitrary: fc.constantFrom(...BAD_LINES) },
  ),
});

export const randomScript = (seed, numRuns) => fc.sample(step, { seed, numRuns, unbiased: true });

async function connectAll(address) {
  const redial = async () => {
    const client = await dial(address);
    // Once this is answered, the server has accepted the connection.
    await client.ask('STATS UPTIME');
    return client;
  };
  const [monitor, ...clients] = await Promise.all(Array.from({ length: CONNECTIONS + 1 }, redial));
  async function send({ from, line }) {
    await (line === null ? clients[from].hangUp() : clients[from].write(`${line}\n`));
    if (line === null) clients[from] = await redial();
    // The server has now read the step, though it may not have acted on it yet.
    await monitor.ask('STATS UPTIME');
  }
  return { monitor, clients, send };
}

/**
 * Plays a script on the daemon, and gives each step with the replies that it caused. It leaves out the
 * steps on which the gateway is documented to differ.
 */
export async function record(address, script) {
  const { monitor, clients, send } = await connectAll(address);
  const held = clients.map(() => []);
  const waiters = new Map();
  const steps = [];

  function differs({ from, line }) {
    if (line !== null) return line === 'RELEASE' && waiters.has(from);
    return held[from].some((key) => {
      const queue = [...waiters.values()].filter((waiter) => waiter.key === key);
      return /ANY.*ME/.test(queue.map((waiter) => waiter.command).join());
    });
  }

  /** Mostly one who can use the line: left to chance, nearly all would soon be stuck in a queue. */
  function sender({ pick, wild, line }) {
    const all = [...clients.keys()];
    const apt = all.filter((each) => !waiters.has(each) && held[each].length > 0 === (line === 'RELEASE'));
    const choices = wild || line === null || apt.length === 0 ? all : apt;
    return choices[pick % choices.length];
  }

  function note(to, reply) {
    if (reply === 'LOCKED') held[to].push(waiters.get(to).key);
    if (reply === 'RELEASED') held[to].pop();
  }

  for (const step of script) {
    const [from, line] = [sender(step), step.line];
    if (differs({ from, line })) continue;
    const [command, key] = line?.split(' ') ?? [];
    const replies = clients.map(() => []);
    const wasWaiting = waiters.has(from);
    await send({ from, line });
    if (line === null) {
      held[from] = [];
      waiters.delete(from);
    } else if (wasWaiting || command === 'RELEASE') {
      replies[from].push(await clients[from].read());
      note(from, replies[from][0]);
    } else {
      waiters.set(from, { command, key });
    }
    // The daemon's own counts tell when every reply that it sent has been read.
    for (let counts = []; !isDeepStrictEqual(counts, [held.flat().length, waiters.size]); ) {
      const stats = await monitor.stats();
      counts = [stats.processing_workers, stats.waiting_workers];
      for (const to of [...waiters.keys()].filter((each) => clients[each].unread())) {
        replies[to].push(await clients[to].read());
        note(to, replies[to].at(-1));
        waiters.delete(to);
      }
    }
    steps.push({ from, line, replies });
  }
  return { steps, stats: await monitor.stats() };
}

/** Plays recorded steps, reading as many replies as each had. A step that had none is not waited for. */
export async function replay(address, steps, onStep) {
  const { monitor, clients, send } = await connectAll(address);
  for (const [index, { from, line, replies }] of steps.entries()) {
    await send({ from, line });
    const heard = await Promise.all(
      replies.map((lines, to) => Promise.all(lines.map(() => clients[to].read()))),
    );
    onStep({ from, line, replies: heard }, index);
  }
  return { monitor, clients };
}
