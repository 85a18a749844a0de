// On real workerd, which reports a caller that hangs up from the compatibility date 2026-11-17, or under a flag.
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { stripTypeScriptTypes } from 'node:module';
import { convertV4MiniflareOptions, Miniflare } from 'miniflare';
import { afterAll, describe, expect, test } from 'vitest';
import { manifest } from '../../sdk/extras/testing/manifest.ts';
import { serviceBindings } from '../support/bundle-worker.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { HOUR_MS, newKey } from '../support/wire.ts';
import { served, wireTo } from './served.ts';

/** The service inside the Worker of docs/deployment.md, which hands it a copy of each request. */
async function mounted(compatibilityDate, compatibilityFlags = []) {
  const token = 'a-token-for-this-test';
  const { code } = docBlocks('docs/deployment.md').find(({ language }) => language === 'ts');
  const miniflare = new Miniflare(
    convertV4MiniflareOptions({
      host: '127.0.0.1',
      cf: false,
      modulesRoot: '/',
      modules: [
        { type: 'ESModule', path: '/index.js', contents: stripTypeScriptTypes(code) },
        { type: 'ESModule', path: '/herdlock/worker', contents: readFileSync('dist/worker.js', 'utf8') },
      ],
      compatibilityDate,
      compatibilityFlags,
      ...serviceBindings(token),
    }),
  );
  afterAll(() => miniflare.dispose());
  const service = { url: `${(await miniflare.ready).origin}/locks`, token };
  return { ...service, ...wireTo(service) };
}

describe.for([
  ['herdlock serve', await served()],
  ["a user's own Worker", await mounted(manifest.compatibilityDate)],
  ['an older Worker with the flag', await mounted('2024-09-23', ['enable_request_signal'])],
])('in %s', ([, { url, token, post, status, untilWaiting }]) => {
  // Nothing here can end by itself before the test gives up.
  const terms = { ttlMs: HOUR_MS, minHoldMs: HOUR_MS, waitMs: 120_000 };

  /** Sends a call, and returns the way to hang up on it. */
  function call(op, body, more = terms) {
    const sent = request(`${url}/v1/${op}`, {
      method: 'POST',
      agent: false,
      headers: { authorization: `Bearer ${token}` },
    });
    sent.on('error', () => {}).end(JSON.stringify({ ...body, ...more }));
    // To workerd, a caller that only closes its side may still be waiting for the reply.
    return () => sent.socket.resetAndDestroy();
  }

  test('an abandoned acquire-all gives its keys back, and leaves the queue', async () => {
    const stem = newKey();
    const [taken, busy] = [`${stem}a`, `${stem}b`];
    await post('acquire-for-me', { key: busy, ...terms });
    const hangUp = call('acquire-all', { keys: [taken, busy] });
    await untilWaiting(busy, 1);
    expect((await status(taken)).holders).toHaveLength(1);
    hangUp();
    await expect.poll(async () => (await status(taken)).holders).toEqual([]);
    await untilWaiting(busy, 0);
  });

  test.for([
    ['acquire-for-me', terms],
    ['acquire-once', terms],
    ['throttle', { rate: 1, perMs: HOUR_MS, waitMs: terms.waitMs }],
  ])('an abandoned %s leaves the queue', async ([op, fields]) => {
    const key = newKey();
    await post(op, { key, ...fields });
    const hangUp = call(op, { key }, fields);
    await untilWaiting(key, 1);
    hangUp();
    await untilWaiting(key, 0);
  });
});
