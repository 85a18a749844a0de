import { isUnreachable, unreachable } from '../../../src/leasing/connector.ts';
import type { Signal } from '../../../src/leasing/signal.ts';
import { messageOf } from '../../../src/protocol/lock-error.ts';
import { HTTP_CODES, isFailure, type Reply } from '../../../src/protocol/messages.ts';
import { readMessage } from '../../../src/protocol/replies.ts';
import type { HttpRequest, Platform, SendHttp } from '../../platform/platform.ts';
import { tlsMistakeIn } from '../tls-mistake.ts';
import { explain, retryAfterMs } from './foreign-reply.ts';
import type { Tokens } from './tokens.ts';

/** Where one deployment is, and how one client reaches it. */
export interface Endpoint {
  host: Platform;
  /** With no trailing slash. */
  url: string;
  tokens: Tokens;
  send: SendHttp;
  /** Whether the service's last reply offered one socket for all keys. */
  offersAllKeys?: boolean;
}

/** Calls a route under `/v1`, with a `POST` if there is a body. It never rejects: a failure is a reply too. */
export async function callRoute(
  endpoint: Endpoint,
  route: string,
  body: object | undefined,
  signal: Signal,
): Promise<Reply> {
  const { tokens } = endpoint;
  const call = () => {
    const headers = { authorization: `Bearer ${tokens.token}`, 'content-type': 'application/json' };
    const request = body
      ? { method: 'POST', headers, body: JSON.stringify(body) }
      : { method: 'GET', headers };
    return exchange(endpoint, `/v1/${route}`, request, signal);
  };
  const failure = tokens.isDue && (await tokens.refresh());
  if (failure) return failure;
  const { token } = tokens;
  const reply = await call();
  if (reply.status !== 'unauthorized' || !tokens.canRefresh) return reply;
  return (await tokens.refresh(token)) ?? call();
}

export function checkHealth(endpoint: Endpoint, signal: Signal): Promise<Reply> {
  return exchange(endpoint, '/healthz', { method: 'GET', headers: {} }, signal);
}

async function exchange(
  endpoint: Endpoint,
  path: string,
  request: HttpRequest,
  signal: Signal,
): Promise<Reply> {
  const { host, url, send } = endpoint;
  if (host.userAgent) request.headers['user-agent'] = host.userAgent;
  try {
    // A request that was withdrawn while it waited for a token must not follow its own release.
    signal.throwIfAborted();
    const { status, text, header } = await send(url + path, request, signal);
    const message = readMessage(text);
    const isOurs = message && status === (isFailure(message) ? HTTP_CODES[message.status] : 200);
    if (isOurs) endpoint.offersAllKeys = header('herdlock-sockets') === 'all';
    const reply = isOurs ? (message as Reply) : unreachable(explain(url, status, text));
    const pauseMs = isUnreachable(reply) ? retryAfterMs(header('retry-after'), host.clock.wallMs()) : 0;
    return pauseMs > 0 ? Object.assign(reply, { retryAtMs: host.clock.nowMs() + pauseMs }) : reply;
  } catch (error) {
    const mistake = tlsMistakeIn(error);
    if (mistake) return { status: 'invalid', message: `${url}: ${mistake}` };
    const { cause = error, code } = (error ?? {}) as { cause?: unknown; code?: string };
    // An error for several addresses has no message, only a code.
    return unreachable(`Could not reach ${url}: ${messageOf(cause) || code || messageOf(error)}.`);
  }
}
