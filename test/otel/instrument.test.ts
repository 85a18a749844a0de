import { runInNewContext } from 'node:vm';
import { context, metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from '@opentelemetry/sdk-trace';
import express from 'express';
import { Hono } from 'hono';
import { expect, onTestFinished, vi } from 'vitest';
import { lock } from '../../sdk/express.ts';
import { lock as honoLock } from '../../sdk/hono.ts';
import { edge, memory } from '../../sdk/index.ts';
import { instrument } from '../../sdk/otel.ts';
import { testBackend } from '../../sdk/testing.ts';
import { webLocks } from '../../sdk/web-locks.ts';
import { test as serviceTest } from '../sdk/service-test.ts';

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());

class OnDemandReader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

/** Starts the real SDK, for the length of one test. */
function startSdk() {
  const exporter = new InMemorySpanExporter();
  const reader = new OnDemandReader();
  trace.setGlobalTracerProvider(
    new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] }),
  );
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  onTestFinished(() => {
    trace.disable();
    metrics.disable();
  });
  const all = async () =>
    (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((each) => each.metrics);
  const spans = (name) => exporter.getFinishedSpans().filter((span) => span.name === name);
  return {
    spans,
    /** All that an exporter would send, as text. */
    everything: async () =>
      JSON.stringify([
        exporter
          .getFinishedSpans()
          .map(({ name, attributes, status, events, links }) => [name, attributes, status, events, links]),
        await all(),
      ]),
    outcomes: () => spans('herdlock.wait').map(({ attributes }) => attributes['herdlock.outcome']),
    points: async (name) =>
      ((await all()).find(({ descriptor }) => descriptor.name === name)?.dataPoints ?? []).map(
        ({ attributes, value }) => ({ attributes, value }),
      ),
  };
}

const test = serviceTest.extend({
  locks: async ({ address, connect }, use) =>
    use(instrument(connect({ backend: edge(address), defaults: { ttlMs: 600_000 } }))),
});

const inSpan = (name, run) =>
  trace.getTracer('app').startActiveSpan(name, async (span) => {
    await run();
    span.end();
  });
const once = [{ attributes: {}, value: 1 }];

test("the wait and the hold fall under the caller's span, and the work under the hold", async ({
  locks,
  direct,
  key,
}) => {
  const sdk = startSdk();
  const blocker = await direct.acquire(key);
  let fence: number;
  await inSpan('request', () =>
    locks.withLock(
      key,
      (lease) =>
        inSpan('query', () => {
          fence = lease.fence;
        }),
      { onQueued: () => blocker.release() },
    ),
  );
  const [request, wait, hold, query] = ['request', 'herdlock.wait', 'herdlock.hold', 'query'].flatMap(
    sdk.spans,
  );
  expect([wait, hold, query].map((span) => span.parentSpanContext.spanId)).toEqual(
    [request, request, hold].map((span) => span.spanContext().spanId),
  );
  expect(wait.attributes).toEqual({ 'herdlock.key': key, 'herdlock.outcome': 'locked' });
  expect(hold.attributes).toEqual({
    'herdlock.key': key,
    'herdlock.fence': fence,
    'herdlock.scope': 'global',
  });
});

test('the histograms are in seconds, and name no key', async ({ connect }) => {
  const sdk = startSdk();
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const locks = instrument(connect({ backend: memory() }));
  const work = () => new Promise((resolve) => setTimeout(resolve, 2000));
  const calls = ['a', 'a', 'b'].map((key) => locks.withLock(key, work));
  await vi.advanceTimersByTimeAsync(4000);
  await Promise.all(calls);
  const [[wait], [hold]] = [
    await sdk.points('herdlock.wait.duration'),
    await sdk.points('herdlock.hold.duration'),
  ];
  expect([wait.attributes, hold.attributes]).toEqual([
    { 'herdlock.outcome': 'locked' },
    { 'herdlock.scope': 'process' },
  ]);
  expect([wait.value, hold.value]).toMatchObject([
    { count: 3, sum: 2 },
    { count: 3, sum: 6 },
  ]);
  expect(wait.value.buckets.boundaries[0]).toBe(0.001);
});

test('every way to end a lease ends its span, once, and no ticket is recorded', async ({ locks, key }) => {
  const sdk = startSdk();
  const first = await locks.acquire(key);
  expect(sdk.spans('herdlock.hold')).toEqual([]);
  expect(await Promise.all([first.release(), first.release()])).toEqual([true, false]);
  await (await locks.acquireForAny(key)).lease.complete('result');
  const ticket = (await locks.tryAcquire(key)).detach();
  await (await locks.resume(ticket))[Symbol.asyncDispose]();
  await locks.acquireAll([key, { key: 'other', limit: 2 }]);
  await locks.close();

  const holds = sdk.spans('herdlock.hold');
  expect(holds.map(({ status }) => status.code)).toEqual(Array(5).fill(SpanStatusCode.UNSET));
  expect(holds[4].attributes['herdlock.keys']).toEqual([key, 'other']);
  expect(JSON.stringify(sdk.spans('herdlock.wait').map(({ attributes }) => attributes))).not.toContain(
    ticket,
  );
  expect(await sdk.points('herdlock.losses')).toEqual([]);
});

test('a timeout counts, and a busy key, an abort and a full queue do not', async ({ locks, direct, key }) => {
  const sdk = startSdk();
  await direct.acquire(key);
  // The outer call fails with the inner one's timeout, which is still one timeout.
  const nested = locks.withLock(`${key}-outer`, () => locks.acquire(key, { waitMs: 0 }));
  await expect(nested).rejects.toMatchObject({ code: 'timeout' });
  expect(await locks.tryAcquire(key)).toBe(null);
  await expect(locks.acquire(key, { signal: AbortSignal.abort('gone') })).rejects.toBe('gone');
  await expect(locks.acquire(key, { maxQueue: 0 })).rejects.toMatchObject({ code: 'queue_full' });
  expect(sdk.outcomes()).toEqual(['locked', 'timeout', 'busy', 'aborted', 'queue_full']);
  const failed = sdk.spans('herdlock.wait').filter(({ status }) => status.code === SpanStatusCode.ERROR);
  expect(failed.map(({ attributes }) => attributes['error.type'])).toEqual(['timeout', 'queue_full']);
  expect(await sdk.points('herdlock.timeouts')).toEqual(once);
});

test('a Web Lock that is not available is busy, and no failure', async ({ locks, direct, key }) => {
  const sdk = startSdk();
  await direct.acquire(key);
  expect(await webLocks(locks).request(key, { ifAvailable: true }, (lock) => lock)).toBe(null);
  expect([sdk.outcomes(), await sdk.points('herdlock.timeouts')]).toEqual([['busy'], []]);
});

test.for(['websocket', 'http'])(
  'a loss over %s counts once, even with a nested call',
  async (transport, { address, connect, direct, key }) => {
    const sdk = startSdk();
    const backend = edge({ ...address, transport });
    const locks = instrument(connect({ backend, reentrant: true, defaults: { ttlMs: 600_000 } }));
    async function lose({ signal }) {
      await direct.forceRelease(key);
      // Over HTTP, only the release finds out.
      if (transport === 'websocket') await expect.poll(() => signal.aborted).toBe(true);
    }
    await expect(locks.withLock(key, () => locks.withLock(key, lose))).rejects.toMatchObject({
      code: 'lease_lost',
    });
    expect(sdk.spans('herdlock.hold').at(-1).attributes['error.type']).toBe('lease_lost');
    expect(await sdk.points('herdlock.losses')).toEqual(once);
  },
);

test("fallbacks count, and the client's own listener still hears of them", async ({ connect, key }) => {
  const sdk = startSdk();
  const backend = testBackend();
  const events = [];
  const locks = instrument(
    connect({ backend, fallback: memory(), onEvent: ({ type }) => events.push(type) }),
  );
  backend.setReachable(false);
  await locks.withLock(key, () => {});
  await expect(locks.acquire(key, { minScope: 'global' })).rejects.toMatchObject({ code: 'unavailable' });
  expect(await sdk.points('herdlock.fallbacks')).toEqual([
    { attributes: { 'herdlock.to': 'fallback' }, value: 1 },
    { attributes: { 'herdlock.to': 'failsafe' }, value: 1 },
  ]);
  expect(events).toContain('fallback');
  await expect.poll(() => locks.health.state).toBe('down');
});

test("a single flight has one hold, and each caller's wait says how it was served", async ({
  locks,
  direct,
  key,
}) => {
  const sdk = startSdk();
  const work = () => inSpan('render', () => {}).then(() => 'page');
  expect(await Promise.all([1, 2].map(() => locks.singleflight(key, work)))).toEqual(['page', 'page']);
  expect(await locks.singleflight(key, work, { cached: () => 'cached' })).toBe('cached');
  await direct.acquire(key);
  expect(await locks.singleflight(key, work, { waitMs: 0, stale: () => 'old' })).toBe('old');
  expect(sdk.outcomes()).toEqual(['locked', 'done', 'cached', 'stale']);
  expect(sdk.spans('herdlock.hold').map((span) => span.spanContext().spanId)).toEqual([
    sdk.spans('render')[0].parentSpanContext.spanId,
  ]);
});

test("the work's error marks the hold, and bad input is refused as without instrument", async ({
  locks,
  direct,
  key,
}) => {
  const sdk = startSdk();
  await expect(locks.withLock(key, () => JSON.parse('{'))).rejects.toThrow(SyntaxError);
  expect(sdk.spans('herdlock.hold')[0].attributes['error.type']).toBe('SyntaxError');
  for (const call of [
    (client) => client.withLock(key, 'work'),
    (client) => client.withLock(key, async function* () {}),
    (client) => client.acquireAll([null]),
    (client) => client.acquire(key, 5),
    (client) => client.singleflight(key, () => {}, { cached: 'no' }),
  ]) {
    const { message } = await call(direct).catch((error) => error);
    await expect(call(locks)).rejects.toMatchObject({ code: 'invalid', message });
  }
  expect(() => instrument({})).toThrow('locks must be the result of createLocks()');
});

test('it works on a client that was instrumented twice, and used before the SDK started', async ({
  locks,
  key,
}) => {
  expect(await instrument(locks).withLock(key, () => 'unobserved')).toBe('unobserved');
  const sdk = startSdk();
  await locks.withLock(key, () => {});
  expect([sdk.outcomes(), await sdk.points('herdlock.wait.duration')]).toMatchObject([
    ['locked'],
    [{ value: { count: 1 } }],
  ]);
});

test('a handler behind the middleware runs under the hold, and may nest a call for its key', async ({
  connect,
  key,
}) => {
  const sdk = startSdk();
  const locks = instrument(connect({ backend: memory(), reentrant: true }));
  const app = express().get('/', lock(locks, { key: () => key }), async (_, response) => {
    await inSpan('handler', () => locks.withLock(key, () => {}, { waitMs: 0 }));
    response.end();
  });
  const server = app.listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await new Promise((resolve) => server.once('listening', resolve));
  expect((await fetch(`http://127.0.0.1:${server.address().port}`)).status).toBe(200);
  await expect.poll(() => sdk.spans('herdlock.hold').length).toBe(2);
  expect(sdk.spans('handler')[0].parentSpanContext.spanId).toBe(
    sdk.spans('herdlock.hold')[1].spanContext().spanId,
  );
});

test.for([false, true])(
  'a lease that the middleware gives up after a hang-up is one loss (lost before that: %s)',
  async (wasLost, { connect, key }) => {
    const sdk = startSdk();
    const events = [];
    const locks = instrument(connect({ backend: memory(), onEvent: (event) => events.push(event) }));
    const caller = new AbortController();
    const app = new Hono().get('/', honoLock(locks, { key: () => key, afterHangUpMs: 0 }), async (c) => {
      if (wasLost) await locks.forceRelease(key);
      await expect.poll(() => c.var.lease.signal.aborted).toBe(wasLost);
      caller.abort();
      return c.body(new ReadableStream());
    });
    app.onError((_, c) => c.body(null, 500));
    await app.request('/', { signal: caller.signal });
    await expect.poll(() => sdk.spans('herdlock.hold').length).toBe(1);
    expect(events).toMatchObject([{ type: 'lost', key, error: { code: 'lease_lost' } }]);
    expect(await sdk.points('herdlock.losses')).toEqual(once);
    expect(sdk.spans('herdlock.hold')[0].attributes['error.type']).toBe('lease_lost');
    expect((await locks.inspect(key)).holders).toEqual([]);
  },
);

class CardDeclined extends Error {}
class BadAmount extends RangeError {}

test.for([
  ['CardDeclined', new CardDeclined('No funds.')],
  ['BadAmount', new BadAmount()],
  ['Error', new Error()],
  ['Renamed', Object.assign(new Error(), { name: 'Renamed' })],
  ['TimeoutError', new DOMException('Too slow.', 'TimeoutError')],
  ['TypeError', runInNewContext('new TypeError()')],
  ['_OTHER', 'text'],
  ['_OTHER', undefined],
  ['_OTHER', { name: 'ann' }],
  ['_OTHER', Object.create(null)],
])(
  'error.type is %s on a hold and on a wait, and the caller gets what was thrown (%#)',
  async ([type, thrown], { connect, key }) => {
    const sdk = startSdk();
    const locks = instrument(connect({ backend: memory() }));
    const fail = () => Promise.reject(thrown);
    await expect(locks.withLock(key, fail)).rejects.toBe(thrown);
    await expect(locks.singleflight(key, () => {}, { cached: fail })).rejects.toBe(thrown);
    const failed = [sdk.spans('herdlock.hold')[0], sdk.spans('herdlock.wait')[1]];
    expect(failed.map(({ attributes }) => attributes['error.type'])).toEqual([type, type]);
    expect(sdk.outcomes()).toEqual(['locked', 'error']);
  },
);

const SECRET = 'user:ann@example.com';

/** Makes every kind of span, and fails in every way whose message names the key. */
async function useSecretKey(locks) {
  const ignore = () => {};
  await locks
    .withLock([SECRET, { key: `${SECRET}/2` }], () => locks.acquire(SECRET, { waitMs: 0 }))
    .catch(ignore);
  await locks
    .singleflight(SECRET, () => Promise.reject(new CardDeclined(encodeURIComponent(SECRET))))
    .catch(ignore);
  await locks.withLock(SECRET, () => locks.forceRelease(SECRET)).catch(ignore);
  await (await locks.resume((await locks.tryAcquire(SECRET)).detach())).release();
  await (await locks.acquireForAny(SECRET)).lease.release();
  await (await locks.acquireAll([SECRET])).release();
}

test.for([
  { name: 'false', key: false, recorded: [] },
  { name: 'a function', key: (key) => key.split(':')[0], recorded: ['user'] },
  { name: 'a function that returns nothing', key: () => undefined, recorded: [] },
  { name: 'a function that throws', key: (key) => JSON.parse(key), recorded: [] },
])('with $name as key, no raw key reaches telemetry', async ({ key, recorded }, { connect }) => {
  const sdk = startSdk();
  await useSecretKey(instrument(connect({ backend: memory() }), { key }));
  expect(await sdk.everything()).not.toContain('example.com');
  const all = ['herdlock.wait', 'herdlock.hold'].flatMap(sdk.spans).map(({ attributes }) => attributes);
  const valuesOf = (...names) => [
    ...new Set(all.flatMap((each) => names.flatMap((name) => each[name] ?? []))),
  ];
  expect(valuesOf('herdlock.key', 'herdlock.keys')).toEqual(recorded);
  expect(valuesOf('error.type').sort()).toEqual(['CardDeclined', 'lease_lost', 'timeout']);
});

test('by default a status message names the key, and either of two instrument calls can hide it', async ({
  connect,
}) => {
  const sdk = startSdk();
  const client = () => connect({ backend: memory() });
  await useSecretKey(instrument(instrument(client()), { key: false }));
  await useSecretKey(instrument(instrument(client(), { key: false })));
  expect(await sdk.everything()).not.toContain('example.com');
  await useSecretKey(instrument(client()));
  expect(await sdk.everything()).toContain(`Lock \\"${SECRET}`);
  expect(() => instrument(client(), { key: 'hash' })).toThrow('key must be false or a function');
  expect(() => instrument(client(), { keys: false })).toThrow('unknown field "keys"');
});

test('a hold lasts until the stream that it was handed to has ended', async ({ connect, key }) => {
  const sdk = startSdk();
  const locks = instrument(connect({ backend: memory() }));
  const response = await locks.withLock(key, (lease) => lease.holdFor(new Response('body')));
  expect(sdk.spans('herdlock.hold')).toEqual([]);
  expect(await response.text()).toBe('body');
  expect(sdk.spans('herdlock.hold')).toMatchObject([{ status: { code: SpanStatusCode.UNSET } }]);
});

test('each attempt of a once is a hold, and a repeat is only a wait', async ({ locks }) => {
  const sdk = startSdk();
  await expect(locks.once('charge', () => Promise.reject(new RangeError('No.')))).rejects.toThrow('No.');
  const charge = () => inSpan('provider', () => {}).then(() => 'receipt');
  expect([await locks.once('charge', charge), await locks.once('charge', charge)]).toEqual([
    'receipt',
    'receipt',
  ]);
  const holds = sdk.spans('herdlock.hold');
  expect(holds.map(({ attributes }) => [attributes['herdlock.attempt'], attributes['error.type']])).toEqual([
    [1, 'RangeError'],
    [2, undefined],
  ]);
  expect(sdk.spans('provider')[0].parentSpanContext.spanId).toBe(holds[1].spanContext().spanId);
  expect(sdk.outcomes()).toEqual(['locked', 'locked', 'done']);
  expect(await locks.forget('charge')).toBe(true);
});

test('a throttle is a wait, and one that a cap stops is a timeout', async ({ locks }) => {
  const sdk = startSdk();
  const terms = { rate: 10, perMs: 600_000, waitMs: 0 };
  await (await locks.throttle('tokens', terms)).settle(2);
  await locks.setLimit('tokens', 2);
  await expect(locks.throttle('tokens', terms)).rejects.toMatchObject({ code: 'timeout' });
  expect([sdk.outcomes(), sdk.spans('herdlock.hold')]).toEqual([['spent', 'timeout'], []]);
  expect(await sdk.points('herdlock.timeouts')).toEqual(once);
});
