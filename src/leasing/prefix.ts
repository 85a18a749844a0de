import { key as keyField } from '../protocol/fields.ts';
import { aboutKey } from '../protocol/lock-error.ts';
import { parse } from '../protocol/schema.ts';
import { type Locker, layer } from './locker.ts';

/**
 * The border between the caller's keys and the backend's. On the way down it checks each key and puts `prefix`
 * before it. On the way up it names the caller's key in every error.
 */
export function withPrefix(inner: Locker, prefix = ''): Locker {
  function prefixed(key: string): string {
    parse(keyField, key, 'key');
    return prefix === '' ? key : parse(keyField, prefix + key, 'key, with the prefix,');
  }

  function withKeyInErrors<T>(key: string, call: Promise<T>, signal?: AbortSignal): Promise<T> {
    return call.catch((error) => {
      throw aboutKey(key, error, signal);
    });
  }

  return layer(inner, {
    check(request) {
      const key = prefixed(request.key);
      try {
        inner.check({ ...request, key });
      } catch (error) {
        throw aboutKey(request.key, error);
      }
    },
    acquire: (request, wait) =>
      withKeyInErrors(
        request.key,
        inner.acquire({ ...request, key: prefix + request.key }, wait),
        wait.signal,
      ),
    // A ticket already has the backend's key.
    resume: (ticket, wait) =>
      withKeyInErrors(ticket.key.slice(prefix.length), inner.resume(ticket, wait), wait.signal),
    inspect: (key) => withKeyInErrors(key, inner.inspect(prefixed(key))),
    watch: (key, listener, signal) =>
      withKeyInErrors(key, inner.watch(prefixed(key), listener, signal), signal),
    forceRelease: (key, fence) => withKeyInErrors(key, inner.forceRelease(prefixed(key), fence)),
  });
}
