/** A generator's body runs only when it is iterated, which is after the release. So it cannot be `work`. */
import { LockError } from '../../src/protocol/lock-error.ts';
import { callback, parse } from '../../src/protocol/schema.ts';

const workField = callback();
const GENERATORS: unknown[] = ['Generator', 'GeneratorFunction', 'AsyncGenerator', 'AsyncGeneratorFunction'];

/** Takes the function, or what it returned: a wrapper hides a generator function until it is called. */
export function refuseGenerator<T>(value: T): T {
  if (GENERATORS.includes((value as { [Symbol.toStringTag]?: unknown })?.[Symbol.toStringTag])) {
    throw new LockError(
      'invalid',
      'work is or returns a generator, which would run after the release. Return lease.holdFor(asyncGenerator()).',
    );
  }
  return value;
}

export function checkWork(work: unknown): void {
  refuseGenerator(parse(workField, work, 'work'));
}
