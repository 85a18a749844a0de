import type { Context, Next } from 'hono';
import { systemClock, within } from '../../../../src/leasing/clock.ts';
import { onAbort } from '../../../../src/leasing/signal.ts';
import { isFailure } from '../answers.ts';
import type { Guard, Hold } from '../guard.ts';
import type { Recording } from '../idempotency/recording.ts';
import { runLaterHandlers } from './later-handlers.ts';
import { relay } from './relay.ts';
import { send } from './send.ts';

// biome-ignore lint/suspicious/noConfusingVoidType: a Hono middleware may return nothing.
export type HandlerResult = Response | void;
export type HonoHandler = (c: Context, next: Next) => HandlerResult | Promise<HandlerResult>;

/** How long the answer to HEAD waits for the writer of a body that it does not carry. */
const HEAD_WAIT_MS = 1000;

/** Returns the middleware that runs a handler, or else the rest of the route, under `guard`. The lease is `c.var[name]`. */
export function guarded(guard: Guard<Context>, name: string, handler: HonoHandler | undefined): HonoHandler {
  return (c, next) =>
    new Promise((resolve, reject) => {
      const locked = new LockedRequest(c, resolve);
      guard(c, locked.hungUp.signal, (hold, recording) => {
        c.set(name, hold.lease);
        return locked.handle(hold, handler, next, recording);
      })
        .then(
          (outcome) => {
            if (outcome === 'skipped') return handler ? handler(c, next) : next();
            return outcome === 'handled' ? locked.finish() : send(c, outcome);
          },
          (error) => locked.fail(error),
        )
        .then(resolve, reject)
        .finally(locked.unlisten);
    });
}

/** One request under a lock. Its response is returned after the release, unless work on it is still going on. */
class LockedRequest {
  readonly hungUp = new AbortController();
  readonly unlisten: () => void;
  readonly #c: Context;
  readonly #answerEarly: (response: Response) => void;
  readonly #headersBefore: Headers;
  #response: Response | undefined;
  /** Whether the response is `c.res`, and not one that the handler returned. */
  #isInContext = false;
  #isAnswered = false;
  #finishBody: ((error?: unknown) => void) | undefined;

  constructor(c: Context, answerEarly: (response: Response) => void) {
    this.#c = c;
    this.#answerEarly = answerEarly;
    this.#headersBefore = c.newResponse(null).headers;
    this.unlisten = onAbort(c.req.raw.signal, () => this.hungUp.abort());
  }

  async handle(
    hold: Hold,
    handler: HonoHandler | undefined,
    next: Next,
    recording?: Recording,
  ): Promise<void> {
    const c = this.#c;
    if (handler) {
      const returned = await handler(c, next);
      // A middleware that returns `next()` returns the context. After an error, the response in it is not the handler's.
      if (returned && 'headers' in returned) this.#response = returned;
      else if (c.finalized && !c.error) this.#response = c.res;
    } else {
      const { running } = await runLaterHandlers(c, next);
      if (running) {
        this.#answer(c.res);
        return running;
      }
      this.#response = c.finalized ? c.res : undefined;
    }
    this.#isInContext = c.finalized && this.#response === c.res;
    if (this.#response) recording?.begin(this.#response.status, this.#response.headers);
    if (!this.#response?.body) recording?.end('whole');
    else if (!hold.loss()) await this.#holdForBody(this.#response, hold, recording);
  }

  /** The key is free, and was held throughout. */
  finish(): Response | undefined {
    this.#finishBody?.();
    return this.#response;
  }

  /** The handler failed, or its lease was lost. The error goes to Hono if the caller has no headers yet. */
  fail(error: unknown): Response | undefined {
    const c = this.#c;
    this.#finishBody?.(error);
    if (this.#isAnswered || (this.#response && isFailure(this.#response.status))) return this.#response;
    this.#response?.body?.cancel(error).catch(() => {});
    // Hono would copy this response's headers, such as its length and its cookies, to the error's.
    if (this.#isInContext) replaceResponse(c, new Response(null, { headers: this.#headersBefore }));
    throw error;
  }

  async #holdForBody(response: Response, hold: Hold, recording?: Recording): Promise<void> {
    const c = this.#c;
    this.#response = undefined;
    const { body, ended, finish } = relay(response, () => this.hungUp.abort(), hold.lost, recording);
    onAbort(this.hungUp.signal, hold.startCountdown);

    // A body that was whole from the start is sent as bytes, which keeps its Content-Length.
    if ((await within(systemClock, 0, ended)) && (await ended)) {
      recording?.end('whole');
      finish();
      return this.#use(new Response(await bytesOf(body), response));
    }
    if (hold.loss()) return;
    void ended.then(() => recording?.end('streamed'));

    // Hono drops the body of its answer to HEAD, and a response that comes after another, without cancelling it.
    const isHead = c.req.method === 'HEAD';
    const isDropped = isHead || (c.finalized && !this.#isInContext);
    if (isDropped) body.cancel().catch(() => {});
    const streamed = new Response(isDropped ? null : body, response);
    this.#use(streamed);
    if (isHead && ((await within(systemClock, HEAD_WAIT_MS, ended)) || hold.loss())) return;
    this.#finishBody = finish;
    this.#answer(streamed);
    await ended;
  }

  #use(response: Response): void {
    this.#response = response;
    if (this.#isInContext) replaceResponse(this.#c, response);
  }

  #answer(response: Response): void {
    this.#isAnswered = true;
    this.#answerEarly(response);
  }
}

function replaceResponse(c: Context, response: Response): void {
  // Without this, Hono would merge the new response with the old one, and turn its bytes back into a stream.
  c.res = undefined;
  c.res = response;
}

/** Hono's server for Node accepts a stream of strings too, which `Response.arrayBuffer` would refuse. */
async function bytesOf(body: ReadableStream): Promise<ArrayBuffer> {
  const chunks = [];
  for await (const chunk of body) chunks.push(chunk);
  return new Blob(chunks).arrayBuffer();
}
