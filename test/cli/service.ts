import { afterAll, beforeAll } from 'vitest';
import { serve } from '../support/serve.ts';
import { herdlock } from './herdlock.ts';

/** One service for a test file, and the command line pointed at it. */
export function useService() {
  const env = {};
  let service: Awaited<ReturnType<typeof serve>>;
  beforeAll(async () => {
    service = await serve();
    Object.assign(env, { HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token });
  });
  afterAll(() => service.stop());
  const cli = (...args) => herdlock(args, { env });
  const status = async (key) => JSON.parse((await cli('status', key, '--json').ended).stdout);
  return { env, cli, status };
}

/** A command that says it has started, and ends when it is given a line. */
export const UNTIL_TOLD = ['sh', '-c', 'echo started $HERDLOCK_FENCE; read line'];
