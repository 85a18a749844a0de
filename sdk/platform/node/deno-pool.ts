/** The SDK's own HTTP connections in Deno, whose `node:https` needs more permissions than its `fetch` does. */
import { systemRandomBytes } from '../../../src/leasing/runtime.ts';
import type { ConnectionPool, Fetch } from '../platform.ts';
import { sendThrough } from '../send-through.ts';
import { uncached } from '../uncached.ts';

interface HttpClient {
  close(): void;
}

declare const Deno: { createHttpClient(options: object): HttpClient };

/** One for each origin. It follows the same proxy as `fetch`, and trusts the same certificates. */
const clients = new Map<string, HttpClient>();

const fetchOnOwnClient: Fetch = (url, init) => {
  const { origin } = new URL(url);
  const client = clients.get(origin) ?? Deno.createHttpClient({});
  clients.set(origin, client);
  return fetch(url, { ...init, client } as RequestInit);
};

const pool: ConnectionPool = {
  send: sendThrough(uncached(fetchOnOwnClient, { randomBytes: systemRandomBytes })),

  dropIdle(url) {
    const { origin } = new URL(url);
    // The requests that are under way go on.
    clients.get(origin)?.close();
    clients.delete(origin);
  },
};

/** Some edge platforms that run Deno leave this part of it out. */
export function denoPool(): ConnectionPool | undefined {
  return 'createHttpClient' in Deno ? pool : undefined;
}
