import { field, isRecord } from './schema.ts';

/** Checks the client that is passed to an optional feature, such as the pool or a middleware. */
export const locksField = field(
  'the result of createLocks()',
  (input) => isRecord(input) && 'acquire' in input,
);
