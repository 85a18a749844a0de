import { onTestFinished } from 'vitest';
import { serve } from '../support/serve.ts';

export const LONG_MS = 600_000;

/** A service that ends with the test, and its routes as functions that return the reply. */
export async function served(options = {}) {
  const service = await serve(options);
  onTestFinished(service.stop);
  async function call(path, body = undefined) {
    const init = body && { method: 'POST', body: JSON.stringify(body) };
    const headers = { authorization: `Bearer ${service.token}` };
    return (await fetch(`${service.url}/v1/${path}`, { ...init, headers })).json();
  }
  return {
    ...service,
    acquire: (key) => call('acquire-for-me', { key, waitMs: 0, ttlMs: LONG_MS }),
    call,
    renew: ({ key, id }) => call('renew', { key, id }),
    release: ({ key, id }) => call('release', { key, id }),
    status: (key) => call(`status?key=${key}`),
  };
}

/** Calls `work` for each item, eight at a time, and returns the results in order. */
export async function inBatches(items, work) {
  const results = [];
  for (let at = 0; at < items.length; at += 8)
    results.push(...(await Promise.all(items.slice(at, at + 8).map(work))));
  return results;
}

export const named = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}-${index}`);
export const statusesOf = (replies) => [...new Set(replies.map(({ status }) => status))];
