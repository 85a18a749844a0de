import { LockError } from '../../src/core/lock-error.ts';
import type { Locks } from '../locks.ts';

export interface PoolOptions<T> {
  /** Makes an object. If it throws, the caller who needed the object gets the error. */
  create: () => T | PromiseLike<T>;
  /** Disposes of an object. Its errors are ignored: the object is gone either way. */
  destroy?: (value: T) => unknown;
  /** Checks an idle object before it is lent again. It fails by giving `false` or by throwing. */
  verify?: (value: T) => unknown;
  /** Cleans an object that comes back. It fails by giving `false` or by throwing. */
  reset?: (value: T) => unknown;
  /** The most objects that exist at once, counting those being made or destroyed. */
  max: number;
  /** How long an unused object is kept. Default: until the pool closes. */
  idleMs?: number;
  /** How long `acquire` may take; 0 means that it never queues. Default: 30,000. */
  waitMs?: number;
  /** Each loan also holds a lease on `key`, so that all processes together use at most `limit` objects. */
  guard?: { locks: Locks; key: string; limit: number };
}

type Rule = [expected: string, accepts: (value: unknown) => boolean];

const optional = ([expected, accepts]: Rule): Rule => [expected, (value) => value == null || accepts(value)];
const hook: Rule = ['a function', (value) => typeof value === 'function'];
const count: Rule = ['a whole number, 1 or more', (value) => Number.isInteger(value) && Number(value) >= 1];
const duration: Rule = ['milliseconds, 0 or more', (value) => typeof value === 'number' && value >= 0];

const poolRules: Record<keyof PoolOptions<unknown>, Rule> = {
  create: hook,
  destroy: optional(hook),
  verify: optional(hook),
  reset: optional(hook),
  max: count,
  idleMs: optional(duration),
  waitMs: optional(duration),
  guard: optional(['{ locks, key, limit }', (value) => typeof value === 'object']),
};

const guardRules: Record<string, Rule> = {
  locks: ['the result of createLocks()', (value) => typeof (value as Locks | null)?.acquire === 'function'],
  key: ['a string that is not empty', (value) => typeof value === 'string' && value !== ''],
  limit: count,
};

export function checkOptions<T>(options: PoolOptions<T>): void {
  checkFields({ ...options }, poolRules, '');
  if (options.guard) checkFields(options.guard, guardRules, 'guard.');
}

function checkFields(fields: Record<string, unknown>, rules: Record<string, Rule>, path: string): void {
  const known = Object.keys(rules);
  const unknown = Object.keys(fields).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw new LockError('invalid', `createPool has no option "${path}${unknown}". Use ${known.join(', ')}.`);
  }
  for (const [name, [expected, accepts]] of Object.entries(rules)) {
    if (!accepts(fields[name]))
      throw new LockError('invalid', `A pool's ${path}${name} must be ${expected}.`);
  }
}
