import { onAbort } from '../../src/leasing/signal.ts';
import type { Fetch, SendHttp } from './platform.ts';

/** Sends requests with a `fetch`, which then decides what connections they use. */
export function sendThrough(fetch: Fetch): SendHttp {
  return async (url, request, signal) => {
    const controller = new AbortController();
    const unlisten = onAbort(signal, () => controller.abort());
    try {
      // A redirect would carry the token, or the lock, to some other service.
      const response = await fetch(url, { ...request, redirect: 'manual', signal: controller.signal });
      return {
        status: response.status,
        text: await response.text(),
        header: (name) => response.headers?.get(name),
      };
    } finally {
      unlisten();
    }
  };
}
