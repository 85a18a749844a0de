// The real service, with counters around everything that Cloudflare bills. `GET /counts` reads them.
// They live in the module, which outlasts an object's hibernation.
import service, { LockObject as RealLockObject } from 'herdlock/worker';
import type { Counts } from './counts.ts';

export * from 'herdlock/worker';

const counts: Counts = { rows: 0, requests: 0, socketMessages: 0, constructions: 0 };
/** A cursor knows its rows only once it has been read to the end. */
const cursors: { rowsWritten: number }[] = [];

/** Patches the prototype, so that objects of every class are counted. */
function observe(instance: object, methods: string[], seen: (first: unknown, result: unknown) => void): void {
  const prototype = Object.getPrototypeOf(instance);
  for (const method of methods) {
    const original = prototype[method];
    prototype[method] = function (this: unknown, ...args: unknown[]) {
      const result = original.apply(this, args);
      seen(args[0], result);
      return result;
    };
  }
}

function countRows(first: unknown): void {
  const batch = typeof first === 'object' && first !== null;
  counts.rows += batch ? Object.keys(first).length : 1;
}

function countWrites(storage: DurableObjectStorage): void {
  observe(storage, ['put', 'delete'], countRows);
  observe(storage.kv, ['put', 'delete'], countRows);
  observe(storage, ['setAlarm', 'deleteAlarm', 'deleteAll'], () => counts.rows++);
  observe(storage.sql, ['exec'], (_, cursor) => cursors.push(cursor as { rowsWritten: number }));
}

export class LockObject extends RealLockObject {
  constructor(...args: ConstructorParameters<typeof RealLockObject>) {
    if (counts.constructions++ === 0) countWrites(args[0].storage);
    super(...args);
  }

  override webSocketMessage(...args: Parameters<RealLockObject['webSocketMessage']>) {
    counts.socketMessages++;
    return super.webSocketMessage(...args);
  }

  override alarm(...args: Parameters<RealLockObject['alarm']>) {
    counts.requests++;
    return super.alarm(...args);
  }
}

export default {
  fetch(...args: Parameters<typeof service.fetch>) {
    if (new URL(args[0].url).pathname === '/counts') {
      for (const cursor of cursors.splice(0)) counts.rows += cursor.rowsWritten;
      return Response.json(counts);
    }
    counts.requests++;
    return service.fetch(...args);
  },
};
