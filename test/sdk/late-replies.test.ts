import { expect, onTestFinished, test, vi } from 'vitest';
import { BackendClient } from '../../src/leasing/backend-client.ts';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';

/** A connector whose requests the test answers, in the order that it chooses. */
function byHand(link = {}) {
  const sent = [];
  const connect = (_key, events) => ({
    longestWaitMs: 60_000,
    ...link,
    send(ref, request) {
      const answer = (reply) => events.onMessage({ id: request.id, ...reply }, ref);
      sent.push({ ...request, events, answer });
    },
    close() {},
  });
  return { sent, connect };
}

function clientByHand({ isPreferred }) {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const [http, socket] = [byHand({ onlyReplies: true }), byHand()];
  const client = new BackendClient(
    {
      scope: 'global',
      connector: http,
      sockets: { connector: socket, allKeys: () => undefined, isPreferred },
    },
    { clock: systemClock, randomBytes: systemRandomBytes, keepAlive() {}, sharesIo: true },
  );
  return { http, socket, client };
}

test('a late reply on a socket that its lease has left does not cut off another lease on that socket', async () => {
  const { http, socket, client } = clientByHand({ isPreferred: true });
  const held = (status, fence, ttlMs) => ({ status, fence, ttlMs, validForMs: ttlMs });
  async function acquire(fence, ttlMs) {
    const request = { key: 'k', mode: 'me', terms: { limit: 2, ttlMs } };
    const granted = client.acquire(request, { deadlineMs: 0 });
    const asked = socket.sent.at(-1);
    asked.answer(held('locked', fence, ttlMs));
    return { grant: await granted, id: asked.id, events: asked.events };
  }
  const mover = await acquire(1, 10_000);
  const neighbour = await acquire(2, 600_000);

  // The socket is slow, so the renewal in the background is repeated over HTTP, which moves the lease there.
  const renewing = mover.grant.renew();
  const slow = socket.sent.at(-1);
  await vi.advanceTimersByTimeAsync(8000);
  http.sent[0].answer(held('renewed', 1, 10_000));
  slow.answer(held('renewed', 1, 10_000));
  await renewing;
  const releasing = mover.grant.release();
  [...http.sent, ...socket.sent].find(({ op }) => op === 'release').answer({ status: 'released' });
  expect(await releasing).toBe(true);

  neighbour.events.onMessage({ status: 'lost', id: neighbour.id, reason: 'forced' });
  expect(neighbour.grant.lost.reason).toMatchObject({ code: 'lease_lost', cause: 'forced' });
});

test('a release that took effect on a socket which never answered is no loss', async () => {
  const { http, socket, client } = clientByHand({ isPreferred: false });
  const granted = client.acquire({ key: 'k', mode: 'me', terms: {} }, { deadlineMs: 0 });
  http.sent[0].answer({ status: 'locked', fence: 1, ttlMs: 10_000, validForMs: 10_000 });
  const grant = await granted;
  await vi.advanceTimersByTimeAsync(1100);

  const released = grant.release();
  expect(socket.sent.map(({ op }) => op)).toEqual(['renew', 'release']);
  socket.sent[1].events.onClose();
  expect(http.sent.at(-1).op).toBe('release');
  http.sent.at(-1).answer({ status: 'not_held', message: 'This id was released.' });
  expect(await released).toBe(true);
});
