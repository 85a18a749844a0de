import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from 'cloudflare:test';
import { env, exports } from 'cloudflare:workers';
import { onTestFinished, vi } from 'vitest';
import { frames, HOUR_MS, newKey, routes } from '../support/wire.ts';

const ORIGIN = 'https://locks.test';
const http = routes(ORIGIN, env.HERDLOCK_TOKEN, (url, init) => exports.default.fetch(url, init));

// The plugin checks every binding at its first call, which must come before a test takes the board away.
await runDurableObjectAlarm(env.LOCKS.getByName(newKey()));

/**
 * A new key's real object, behind the real router, on a clock that the test moves. The clock starts an hour
 * ahead of workerd's, so that no alarm comes until the test rings it. It has no board unless one is given,
 * since reports follow real timers.
 */
export function keyObject(startMs = Date.now() + HOUR_MS, board = undefined) {
  const { BOARD } = env;
  env.BOARD = board;
  onTestFinished(() => Object.assign(env, { BOARD }));
  const key = newKey();
  const stub = () => env.LOCKS.getByName(key);
  const inside = (work) => runInDurableObject(stub(), (object, { storage }) => work(storage, object));
  const clock = { nowMs: startMs };
  vi.spyOn(Date, 'now').mockImplementation(() => clock.nowMs);
  vi.spyOn(console, 'log').mockImplementation(() => {});
  onTestFinished(() => vi.restoreAllMocks());

  async function open(route = 'socket', token = env.HERDLOCK_TOKEN) {
    const headers = { upgrade: 'websocket', authorization: `Bearer ${token}` };
    const { webSocket } = await exports.default.fetch(`${ORIGIN}/v1/${route}?key=${key}`, { headers });
    webSocket.accept();
    return frames(webSocket);
  }

  return {
    key,
    clock,
    inside,
    open,
    post: (op, fields = {}) => http.post(op, { key, ...fields }),
    status: () => http.status(key),
    /** Drops the object's memory. Its sockets hibernate, or with `'close'` are cut. */
    evict: (webSockets = 'hibernate') => evictDurableObject(stub(), { webSockets }),
    /** Gives whether an alarm was set. */
    ring: () => runDurableObjectAlarm(stub()),
    stored: () =>
      inside(async (storage) => ({
        rows: Object.fromEntries(storage.kv.list()),
        alarmAtMs: await storage.getAlarm(),
      })),
    /** Cloudflare bills for an object that has so much as an empty table. */
    tables: () => inside(({ sql }) => sql.exec('SELECT name FROM sqlite_master').toArray()),
    /** A socket that has asked for the key, with its first reply as `reply`. */
    async join(fields = {}, op = 'acquire-for-me') {
      const client = await open();
      return { ...client, reply: await client.ask(op, fields) };
    },
  };
}
