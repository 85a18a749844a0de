import { expect, vi } from 'vitest';
import { failsWith, heldWork, lineUp } from '../support/lock-checks.ts';
import { onEveryBackend } from './backends.ts';

const row = { id: 7, createdAt: new Date(0) };
const share = {
  encode: async (given) => given,
  decode: async (json) => ({ ...json, createdAt: new Date(json.createdAt) }),
};

onEveryBackend((test) => {
  /** Returns what a waiter on `locks` gets when work on `rival` returns `result`. */
  async function resultForWaiter({ locks, rival, key }, result, workerOptions, waiterOptions) {
    const { work, started, finish } = heldWork();
    const working = rival.singleflight(key, work, workerOptions);
    await started;
    const [waiter] = await lineUp(locks, key, () =>
      locks.singleflight(key, () => 'worked again', waiterOptions),
    );
    finish(result);
    expect(await working).toBe(result);
    return waiter;
  }

  test('an encoded result reaches every caller as a copy of its own', async ({ locks, rival, key }) => {
    const { work, started, finish } = heldWork();
    const call = (client) => client.singleflight(key, work, { share });
    const calls = [call(rival), call(rival)];
    await started;
    const [elsewhere] = await lineUp(locks, key, () => Promise.all([call(locks), call(locks)]));
    finish(row);
    const results = [...(await Promise.all(calls)), ...(await elsewhere)];
    expect(results).toStrictEqual(Array(4).fill(row));
    expect(new Set(results.map(({ createdAt }) => createdAt)).size).toBe(4);
    expect(work).toHaveBeenCalledOnce();
  });

  test('a waiter that cannot decode does the work itself', async ({ locks, rival, key }) => {
    expect(await resultForWaiter({ locks, rival, key }, row, { share }, {})).toBe('worked again');
  });

  test('an encoding of undefined is decoded too', async ({ locks, rival, key }) => {
    const options = { share: { encode() {}, decode: (json) => `decoded from ${json}` } };
    expect(await resultForWaiter({ locks, rival, key }, row, options, options)).toBe('decoded from null');
  });

  test('a result that was not encoded is not decoded', async ({ locks, rival, key }) => {
    expect(await resultForWaiter({ locks, rival, key }, { id: 7 }, {}, { share })).toStrictEqual({ id: 7 });
  });

  test('an encoded result that is too large stays behind', async ({ locks, rival, key }) => {
    const large = { ...row, text: 'x'.repeat(33_000) };
    expect(await resultForWaiter({ locks, rival, key }, large, { share }, { share })).toBe('worked again');
  });

  test('share needs both functions', async ({ locks, key }) => {
    await failsWith(locks.singleflight(key, vi.fn(), { share: { encode: String } }), 'invalid', 'decode');
  });
});
