import { BackendClient } from '../../../src/leasing/backend-client.ts';
import type { Done, Grant, LockRequest, WaitOptions } from '../../../src/leasing/locker.ts';
import type { Platform } from '../../platform/platform.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { memoryConnector } from './memory-connector.ts';
import { MemoryKeys } from './memory-keys.ts';
import { UncontendedGrant } from './uncontended-grant.ts';

class MemoryClient extends BackendClient {
  readonly #keys: MemoryKeys;

  constructor(keys: MemoryKeys, platform: Platform) {
    super({ scope: 'process', connector: memoryConnector(keys, platform) }, platform);
    this.#keys = keys;
  }

  override acquire(request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
    const grant = !wait.signal?.aborted && UncontendedGrant.take(this.#keys, this, request);
    return grant ? Promise.resolve(grant) : super.acquire(request, wait);
  }
}

/** Locks in this process's memory, with the service's rules. Clients that share one `memory()` contend. */
export function memory(): Backend {
  let keys: MemoryKeys | undefined;
  return defineBackend({
    connect(platform) {
      keys ??= new MemoryKeys(platform);
      return new MemoryClient(keys, platform);
    },
  });
}
