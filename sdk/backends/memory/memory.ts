import { BackendClient, type BackendSettings } from '../../../src/leasing/backend-client.ts';
import type { Done, Grant, LockRequest, WaitOptions } from '../../../src/leasing/locker.ts';
import type { Platform } from '../../platform/platform.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { memoryConnector } from './memory-connector.ts';
import { MemoryKeys } from './memory-keys.ts';
import { UncontendedGrant } from './uncontended-grant.ts';

class ReservingClient extends BackendClient {
  readonly #keys: MemoryKeys;

  constructor(settings: BackendSettings, platform: Platform, keys: MemoryKeys) {
    super(settings, platform);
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
      const settings = { scope: 'process', connector: memoryConnector(keys, platform) } as const;
      // In a Worker, a reservation would be entered by another caller's request, and its link would end with that.
      return platform.sharesIo
        ? new ReservingClient(settings, platform, keys)
        : new BackendClient(settings, platform);
    },
  });
}
