import { once } from 'node:events';
import { createServer } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import { Hono } from 'hono';
import { expect, onTestFinished, test, vi } from 'vitest';
import { idempotent as expressIdempotent, lock as expressLock } from '../../sdk/express.ts';
import { idempotent as honoIdempotent, lock as honoLock } from '../../sdk/hono.ts';
import { createLocks, memory } from '../../sdk/index.ts';

const KEY = 'idempotency:ann:1';
const forExpress = { lock: expressLock, idempotent: expressIdempotent };
const forHono = { lock: honoLock, idempotent: honoIdempotent };
const OPTIONS = { lock: { key: () => KEY }, idempotent: { caller: () => 'ann' } };

/** Each answers once `work`, which gets the lease, has ended. */
const apps = {
  Express: (name, locks, work) =>
    express().use(
      forExpress[name](locks, OPTIONS[name], (_req, res) => {
        work(res.locals.lease ?? res.locals.idempotency).then((text) => res.send(text));
      }),
    ),
  Hono: (name, locks, work) =>
    getRequestListener(
      new Hono().use(
        forHono[name](locks, OPTIONS[name], async (c) =>
          c.text(await work(c.var.lease ?? c.var.idempotency)),
        ),
      ).fetch,
    ),
};

test.for(Object.keys(apps).flatMap((app) => Object.keys(OPTIONS).map((name) => [app, name])))(
  'in %s, a handler under %s keeps its key until it has answered, though the client closes',
  async ([app, name]) => {
    const backend = memory();
    const [locks, rival] = [createLocks({ backend }), createLocks({ backend })];
    const holders = async () => (await rival.inspect(KEY)).holders.length;
    const [started, finished] = [Promise.withResolvers(), Promise.withResolvers()];
    const server = createServer(
      apps[app](name, locks, (lease) => started.resolve(lease) ?? finished.promise),
    );
    onTestFinished(() => server.close().closeAllConnections());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const response = fetch(`http://127.0.0.1:${server.address().port}`, {
      method: 'POST',
      headers: { 'idempotency-key': '1' },
    });
    const { signal } = await started.promise;
    const onClosed = vi.fn();
    const closing = locks.close({ drainMs: 5 }).then(onClosed);
    await expect.poll(() => signal.reason?.code).toBe('closed');
    expect([await holders(), onClosed.mock.calls]).toEqual([1, []]);

    finished.resolve('ran');
    await closing;
    expect([await (await response).text(), await holders()]).toEqual(['ran', 0]);
  },
);
