import { fence as fenceField, key as keyField } from '../protocol/fields.ts';
import { aboutKey } from '../protocol/lock-error.ts';
import { type Locker, layer } from './locker.ts';
import type { Signal } from './signal.ts';

/** Returns the backend's key, or throws `invalid`. */
export function prefixed(prefix: string, key: string): string {
  keyField.read(key, 'key');
  return prefix === '' ? key : keyField.read(prefix + key, 'key, with the prefix,');
}

/**
 * The border between the caller's keys and the backend's. On the way down it checks each key and puts `prefix`
 * before it. On the way up it names the caller's key in every error.
 */
export function withPrefix(inner: Locker, prefix = ''): Locker {
  async function onKey<T>(key: string, call: (key: string) => Promise<T>, signal?: Signal): Promise<T> {
    const backendKey = prefixed(prefix, key);
    try {
      return await call(backendKey);
    } catch (error) {
      throw aboutKey(key, error, signal);
    }
  }

  return layer(inner, {
    acquire(request, wait) {
      return onKey(
        request.key,
        (key) => inner.acquire(prefix ? { ...request, key } : request, wait),
        wait.signal,
      );
    },
    // A ticket already has the backend's key.
    resume(ticket, wait) {
      return onKey(ticket.key.slice(prefix.length), () => inner.resume(ticket, wait), wait.signal);
    },
    inspect(key) {
      return onKey(key, (key) => inner.inspect(key));
    },
    watch(key, listener, signal) {
      return onKey(key, (key) => inner.watch(key, listener, signal), signal);
    },
    // No fence means every holder. A lease's `null` fence that was passed by mistake must not mean that.
    forceRelease(key, fence, reason) {
      return onKey(key, (key) =>
        inner.forceRelease(key, fence === undefined ? fence : fenceField.read(fence, 'fence'), reason),
      );
    },
    administer(key, request) {
      return onKey(key, (key) => inner.administer(key, request));
    },
  });
}
