import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

/**
 * Sees private `Map`s and `Set`s by standing in for the global classes until `stop`. Those that are garbage
 * do not count, so what is left is what something still keeps.
 */
export function trackCollections() {
  const originals = { Map, Set };
  const made: WeakRef<{ size: number }>[] = [];
  const tracked = <T extends MapConstructor | SetConstructor>(original: T): T =>
    new Proxy(original, {
      construct(target, input, subclass) {
        const collection = Reflect.construct(target, input, subclass);
        made.push(new WeakRef(collection));
        return collection;
      },
    });
  Object.assign(globalThis, { Map: tracked(Map), Set: tracked(Set) });
  setFlagsFromString('--expose-gc');
  const collectGarbage = runInNewContext('gc');

  return {
    async census(): Promise<{ collections: number; entries: number }> {
      // A weak reference keeps its target until the end of the turn in which it was last used.
      await new Promise(setImmediate);
      collectGarbage();
      const kept = made.flatMap((reference) => reference.deref() ?? []);
      return { collections: kept.length, entries: kept.reduce((sum, { size }) => sum + size, 0) };
    },
    stop: () => void Object.assign(globalThis, originals),
  };
}
