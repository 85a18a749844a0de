import { checkScope, type Locker } from '../../src/leasing/locker.ts';
import { LockError } from '../../src/protocol/lock-error.ts';
import { type Backend, defineBackend, partsOf } from './backend.ts';

/** A backend whose code is loaded at its first use, so that an application which never uses it never loads it. */
export function lazyBackend(name: string, load: () => Promise<Backend>): Backend {
  return defineBackend({
    name,
    async *list(host) {
      const { list } = partsOf(await load());
      if (!list) throw new LockError('invalid', `${name} cannot list its keys.`);
      yield* list(host);
    },
    connect(...args) {
      let loading: Promise<Locker> | undefined;
      let loaded: Locker | undefined;
      const use = async <T>(call: (locker: Locker) => Promise<T>): Promise<T> => {
        loading ??= load().then((backend) => (loaded = partsOf(backend).connect(...args)));
        return call(loaded ?? (await loading));
      };
      return {
        get scope() {
          return loaded?.scope ?? 'global';
        },
        acquire: (request, wait) =>
          use((locker) => {
            locker.checkTerms?.(request);
            return locker.acquire(checkScope(locker, request), wait);
          }),
        resume: (ticket, wait) => use((locker) => locker.resume(ticket, wait)),
        inspect: (key) => use((locker) => locker.inspect(key)),
        watch: (key, listener, signal) => use((locker) => locker.watch(key, listener, signal)),
        forceRelease: (...call) => use((locker) => locker.forceRelease(...call)),
        administer: (key, request) => use((locker) => locker.administer(key, request)),
        probe: () => use((locker) => locker.probe()),
        close: async () => loaded?.close(),
      };
    },
  });
}
