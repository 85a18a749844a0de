/** The Worker of `herdlock serve`: the service, and the care of the files that workerd keeps for it. */

import type { Env } from '../../../server/http/router.ts';
import service, { BoardObject as Board } from '../worker.ts';
import { gated } from './gate.ts';
import type { LocalEnv } from './shared.ts';

export { ClosableLockObject as LockObject } from './closable-lock-object.ts';
export { Janitor } from './janitor.ts';

const behindGate = (env: LocalEnv): Env => ({ ...env, LOCKS: gated(env.LOCKS) });

export class BoardObject extends Board {
  constructor(ctx: DurableObjectState, env: LocalEnv) {
    super(ctx, behindGate(env));
  }
}

let serviceEnv: Env | undefined;

export default {
  fetch(request: Request, env: LocalEnv, context: ExecutionContext): Promise<Response> {
    // A Worker can start nothing by itself, so `serve` sends a first request.
    if (!serviceEnv) context.waitUntil(env.JANITOR.getByName('janitor').fetch('https://janitor/'));
    serviceEnv ??= behindGate(env);
    return service.fetch(request, serviceEnv);
  },
};
