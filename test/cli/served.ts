import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { KEY_FOLDER } from '../../cli/serve/config.ts';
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

export const workerdOf = ({ dataDir }) => Number(readFileSync(join(dataDir, 'workerd.pid'), 'utf8'));

/** Kills workerd alone, and waits for the next one to answer. */
export async function killWorkerd(service) {
  const restarts = () => service.output().split('Starting it again').length;
  const before = restarts();
  process.kill(workerdOf(service), 'SIGKILL');
  await expect.poll(restarts).toBeGreaterThan(before);
  await expect.poll(() => fetch(`${service.url}/healthz`)).toMatchObject({ status: 200 });
}

/** Returns how many keys have a file of any kind. */
export function keysOnDisk({ dataDir }) {
  return new Set(readdirSync(join(dataDir, KEY_FOLDER)).flatMap((name) => /^[0-9a-f]{64}/.exec(name) ?? []))
    .size;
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
