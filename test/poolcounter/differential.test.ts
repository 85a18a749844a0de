import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { serve } from '../support/serve.ts';
import { hasDaemon, startDaemon } from './daemon.ts';
import { randomScript, record, replay } from './script.ts';
import { dial, startGateway } from './wire.ts';

const MISSING = 'the comparison with poolcounterd needs the daemon: run .ci/fetch-poolcounterd';
if (!hasDaemon && process.env.CI === 'true') throw new Error(`Cannot skip in CI: ${MISSING}`);
if (!hasDaemon) process.stderr.write(`Skipped: ${MISSING}\n`);

const counters = (stats) => Object.entries(stats).filter(([, value]) => typeof value === 'number');

describe.skipIf(!hasDaemon)('beside poolcounterd', () => {
  test.each([1, 2, 3])(
    'random script %i gets the same replies, and leaves the same counters',
    async (seed) => {
      const service = await serve();
      onTestFinished(service.stop);
      const { steps, stats } = await record(await startDaemon(), await randomScript(seed, 500));
      expect(steps.flatMap(({ replies }) => replies.flat())).toEqual(
        expect.arrayContaining(['LOCKED', 'DONE', 'QUEUE_FULL', 'TIMEOUT', 'RELEASED', 'NOT_LOCKED']),
      );
      const { monitor, clients } = await replay(await startGateway(service), steps, (step, index) =>
        expect(step, `step ${index}`).toEqual(steps[index]),
      );
      await expect.poll(async () => counters(await monitor.stats())).toEqual(counters(stats));
      expect(clients.map((client) => client.unread()).join('')).toBe('');
    },
  );

  let service: Awaited<ReturnType<typeof serve>>;
  beforeAll(async () => {
    service = await serve();
    return service.stop;
  });

  /** What `play` gives on the daemon, and on the gateway. */
  const onBoth = async (play) => Promise.all([await startDaemon(), await startGateway(service)].map(play));

  test('odd lines get the same replies', async () => {
    const lines = [
      ...[
        '\r',
        ' ',
        ' ACQ4ME a 1 1',
        'ACQ4ME ',
        'ACQ4ANY',
        'ACQ4MEX a 1 1',
        'ACQ4ME\ta 1 1',
        'ACQ4ME  a  1  1',
      ],
      ...['-1', '+1', '01', '1.5', '1x', '0x1', '1e1', '\t1'].map((number) => `ACQ4ME b ${number} 9`),
      ...['', '0', '-5', '+5', '1.5', 'soon', '5\r\r'].map((timeout) => `ACQ4ANY taken 1 9 ${timeout}`),
      ...[
        'ACQ4ME c 1 1 1 extra',
        'ACQ4ME d 1 1\r',
        'ACQ4ME ta\rken 1 1',
        'ACQ4ME e\0f 1 1',
        'ACQ4ME g 1 1\0x',
      ],
      ...[
        'RELEASEX',
        'RELEASE a b',
        'release',
        'STATS',
        'STATSX',
        'STATS Full_Queues',
        'STATS total_acquired',
      ],
      ...[1023, 1024, 1025].map((bytes) => `ACQ4ME ${'k'.repeat(bytes - 'ACQ4ME  1 1\n'.length)} 1 1`),
    ];
    const [daemon, gateway] = await onBoth(async (address) => {
      await (await dial(address)).ask('ACQ4ME taken 1 9');
      const replies = [];
      for (const line of lines) replies.push([line, await (await dial(address)).ask(line)]);
      const client = await dial(address);
      for (const name of ['', 'gained time', 'UPTIME x', 'constructor']) {
        replies.push([name, await client.ask(`STATS ${name}`, 'WRONG_STAT')]);
      }
      for (let locks = 0; locks < 5; locks++) replies.push(await client.ask('ACQ4ME wide 9 9'));
      replies.push(await client.ask('ACQ4ME '));
      return replies;
    });
    expect(gateway).toEqual(daemon);
  });

  test('STATS FULL has the same lines, and fills the same durations', async () => {
    const [daemon, gateway] = await onBoth(async (address) => {
      const [holder, me, any, impatient] = await Promise.all([1, 2, 3, 4].map(() => dial(address)));
      await holder.ask('ACQ4ME timed 1 9');
      await me.queue('ACQ4ME timed 1 9 600');
      await any.queue('ACQ4ANY timed 1 9 600');
      const replies = [await impatient.ask('ACQ4ME timed 1 9 1'), await holder.ask('RELEASE')];
      replies.push(await me.read(), await any.read());
      const full = await holder.ask('STATS FULL', '\n\n');
      return [replies, full.replace(/(?!0\.0{6})\b\d+\.\d{6}s/g, 'some').replace(/m \d+s/, 'm')];
    });
    expect(gateway).toEqual(daemon);
  });

  test('differs as documented: after a disconnect the oldest waiter is served, of either kind', async () => {
    const served = await onBoth(async (address) => {
      const [holder, any, me] = await Promise.all([1, 2, 3].map(() => dial(address)));
      await holder.ask('ACQ4ME crashed 1 9');
      await any.queue('ACQ4ANY crashed 1 9 600');
      await me.queue('ACQ4ME crashed 1 9 600');
      await holder.hangUp();
      return Promise.race([
        any.read().then((reply) => `any ${reply}`),
        me.read().then((reply) => `me ${reply}`),
      ]);
    });
    expect(served).toEqual(['me LOCKED', 'any LOCKED']);
  });

  test('differs as documented: the smallest workers of a key binds everyone', async () => {
    const replies = await onBoth(async (address) => {
      await (await dial(address)).ask('ACQ4ME mixed 1 9');
      return (await dial(address)).ask('ACQ4ME mixed 2 9');
    });
    expect(replies).toEqual(['LOCKED', 'TIMEOUT']);
  });
});
