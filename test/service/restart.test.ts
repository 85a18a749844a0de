import { expect, onTestFinished, test } from 'vitest';
import { serve } from '../support/serve.ts';
import { HOUR_MS } from '../support/wire.ts';
import { refusal, wireTo } from './served.ts';

test.for(['SIGKILL', 'SIGTERM'])(
  'after %s, holders keep their leases and fences keep rising',
  async (signal) => {
    const first = await serve();
    onTestFinished(() => first.stop());
    const before = wireTo(first);
    const [holder, waiter] = [await before.open('held'), await before.open('held')];
    const { id, fence } = await holder.ask('acquire-for-me', { ttlMs: HOUR_MS, graceMs: 0 });
    await waiter.ask('acquire-for-me', { waitMs: HOUR_MS });
    await before.post('acquire-for-me', { key: 'expiring', ttlMs: 1000 });
    const tick = await before.post('acquire-for-me', { key: 'tick', minHoldMs: HOUR_MS });
    await before.post('release', tick);
    const freed = await before.post('acquire-for-me', { key: 'freed', ttlMs: HOUR_MS });
    await before.post('release', freed);
    await first.kill(signal);

    const second = await serve({ token: first.token, dataDir: first.dataDir });
    onTestFinished(() => second.stop());
    const { post, send, status, open } = wireTo(second);
    const tryKey = (key) => send('acquire-for-me', { key, waitMs: 0 });
    expect(await status('held')).toMatchObject({ holders: [{ fence }], waiting: 0 });
    expect(await tryKey('held')).toEqual(refusal(409, 'timeout'));
    expect(await tryKey('tick')).toEqual(refusal(409, 'timeout'));
    expect(await send('renew', tick)).toEqual(refusal(410, 'not_held'));
    expect((await tryKey('freed')).fence).toBeGreaterThan(freed.fence);
    expect(await post('acquire-for-me', { key: 'expiring' })).toMatchObject({ status: 'locked' });

    const [resumed, requeued] = [await open('held'), await open('held')];
    expect(await resumed.ask('renew', { id })).toMatchObject({ status: 'renewed', fence });
    await requeued.ask('acquire-for-me');
    await resumed.close();
    expect((await requeued.next()).fence).toBeGreaterThan(fence);
  },
);
