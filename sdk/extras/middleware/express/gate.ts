/**
 * Holds back a response's last bytes until its keys are free, and replaces the response if a lease was lost.
 *
 * Middleware that came earlier has taken Node's own `end`, and may work before it calls that, as `express-session`
 * saves the session. No public method lies beneath such middleware, so the bytes are held at `_send`, which they all
 * go through. Everything that the middleware knows of Node's internals is in this file.
 */
import type { NextFunction, Response } from 'express';
import { Abort } from '../../../../src/leasing/signal.ts';
import { isFailure } from '../answers.ts';
import type { Hold } from '../guard.ts';

type SendArguments = [data: string | Uint8Array, encoding?: BufferEncoding, callback?: (() => void) | null];

interface Internals {
  _send(...send: SendArguments): boolean;
  _header: string | null;
  _headerSent: boolean;
  _hasBody: boolean;
  _contentLength: number | null;
}

const gates = new WeakMap<Response, ResponseGate>();

export class ResponseGate {
  /** Aborts once the gate has let the response through, or replaced it. */
  readonly opened = new Abort();
  /** Whether `end` has been called. Earlier middleware may not have passed the call on yet. */
  isEnding = false;
  /** Whether every middleware has passed `end` on, so that nothing more will be written. */
  hasEnded = false;
  /** Whether somebody tried to answer after the end. */
  isAnsweredTwice = false;
  readonly #response: Response & Internals;
  readonly #send: Internals['_send'];
  readonly #headersBefore: ReturnType<Response['getHeaders']>;
  readonly #holds = new Set<Hold>();
  readonly #listeners: (() => void)[] = [];
  #held: SendArguments[] = [];
  #bodyBytes = 0;
  #wasWrittenTo = false;
  #isDiscarding = false;
  #isCheckDue = false;
  #reportLoss: (() => void) | undefined;

  /** All the locks on a route share one gate. */
  static of(response: Response): ResponseGate {
    const known = gates.get(response);
    const gate = known && !known.opened.aborted ? known : new ResponseGate(response);
    gates.set(response, gate);
    return gate;
  }

  private constructor(response: Response) {
    this.#response = response as Response & Internals;
    this.#headersBefore = response.getHeaders();
    const noteWrite = () => {
      this.#wasWrittenTo = true;
      this.#checkSoon();
    };
    // After a hang-up these may never get as far as the headers.
    response.on('pipe', noteWrite);
    for (const name of ['write', 'sendFile']) {
      this.#wrap(name, (call) => {
        noteWrite();
        return this.#isWaiting ? false : call();
      });
    }
    for (const name of ['setHeader', 'writeHead']) this.#wrap(name, (call) => call());
    this.#wrap('end', (call, args) => this.#end(call, args));
    response.on('prefinish', () => this.#checkSoon());
    Object.defineProperty(response, 'writableLength', {
      get: () => this.#writableLength(),
      configurable: true,
    });
    this.#send = this.#response._send;
    this.#response._send = (...send) =>
      this.#mustHold(send) ? this.#hold(send) : this.#send.apply(response, send);
  }

  get hasBegun(): boolean {
    return this.#wasWrittenTo || this.isEnding || this.#response.headersSent;
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Keeps the gate shut until the returned function is called. A loss that is passed to that goes to `next`. */
  enter(hold: Hold, next: NextFunction): (loss?: unknown) => void {
    this.#holds.add(hold);
    return (loss) => {
      if (!this.#holds.delete(hold)) return;
      if (loss) this.#reportLoss ??= () => next(loss);
      if (this.#holds.size === 0) this.#open();
    };
  }

  /** Whether the whole response is held, and waits only for the release. */
  get #isWaiting(): boolean {
    return this.hasEnded && !this.opened.aborted;
  }

  #wrap(name: string, around: (call: () => unknown, args: unknown[]) => unknown): void {
    const response = this.#response;
    const method = Reflect.get(response, name);
    Reflect.set(response, name, (...args: unknown[]) => {
      this.isAnsweredTwice ||= this.hasEnded;
      this.#checkSoon();
      return around(() => Reflect.apply(method, response, args), args);
    });
  }

  #end(call: () => unknown, args: unknown[]): unknown {
    const response = this.#response;
    this.isEnding = true;
    if (this.opened.aborted) return call();
    // A response that will be replaced is kept from earlier middleware, which would save its session without the key.
    if (!response.headersSent && this.#isDoomed()) this.hasEnded = true;
    if (!this.hasEnded) return call();
    const callback = args.at(-1);
    if (typeof callback === 'function') response.once('finish', () => callback());
    return response;
  }

  /** Whether a lease is lost while the caller can still be given an error. */
  #isDoomed(): boolean {
    const { _headerSent, statusCode } = this.#response;
    this.#isDiscarding ||=
      !_headerSent && !isFailure(statusCode) && [...this.#holds].some((hold) => hold.loss());
    return this.#isDiscarding;
  }

  #mustHold([data, encoding]: SendArguments): boolean {
    this.#checkSoon();
    if (this.opened.aborted) return false;
    const { _hasBody, _contentLength, chunkedEncoding } = this.#response;
    // A caller who knows the body's length needs no `end` to see that it is complete.
    const length = _hasBody ? (chunkedEncoding ? null : _contentLength) : 0;
    if (length !== null) this.#bodyBytes += Buffer.byteLength(data, encoding);
    return this.#isDoomed() || this.isEnding || (length !== null && this.#bodyBytes >= length);
  }

  #hold(send: SendArguments): boolean {
    this.#held.push(send);
    return !this.#isDiscarding;
  }

  /**
   * With nothing buffered, Node's `end` may skip `_send` and report the response as sent. So the gate counts as a
   * byte, except for a writer who waits for the buffer to drain.
   */
  #writableLength(): number {
    const response = this.#response;
    const buffered = Reflect.get(Object.getPrototypeOf(response), 'writableLength', response);
    return this.#held.length > 0 || (this.isEnding && !response.writableNeedDrain) ? buffered || 1 : buffered;
  }

  /** The check waits until the current call into the response has returned, since only then is its end known. */
  #checkSoon(): void {
    if (this.#isCheckDue) return;
    this.#isCheckDue = true;
    queueMicrotask(() => {
      this.#isCheckDue = false;
      if (this.#response.writableEnded) this.isEnding = this.hasEnded = true;
      if (this.#isWaiting) this.#keepConnection();
      else if (!this.opened.aborted) this.#letWriterGoOn();
      for (const listener of this.#listeners) listener();
    });
  }

  /** `server.close()` takes a connection for idle if its response is `finished`, and would drop the held bytes. */
  #keepConnection(): void {
    if (this.#held.length === 0) return;
    this.#response.finished = false;
    Object.defineProperty(this.#response, 'writableEnded', { value: true, configurable: true });
  }

  /** A writer may wait for a write's callback, or for `drain`, before it calls `end`. */
  #letWriterGoOn(): void {
    for (const send of this.#held) {
      if (send[2]) setImmediate(send[2]);
      send[2] = null;
    }
    if (!this.#isDiscarding || this.#held.length === 0) return;
    this.#held = [];
    setImmediate(() => this.#response.emit('drain'));
  }

  #open(): void {
    const response = this.#response;
    const held = this.#held.splice(0);
    const isSpoilt = this.#isDiscarding || (!!this.#reportLoss && !isFailure(response.statusCode));
    response.finished = response.writableEnded;
    for (const name of ['writableEnded', 'writableLength']) Reflect.deleteProperty(response, name);

    if (isSpoilt && !response._headerSent && !response.destroyed) {
      this.#startOver();
      this.#reportLoss?.();
    } else {
      // The headers have gone out, so a broken connection is the only error that the caller can still be given.
      // The status is for an adapter such as serverless-http, which has no connection and reads it at the end.
      if (isSpoilt) response.status(500).destroy();
      const { socket } = response;
      socket?.cork();
      for (const send of held) this.#send.apply(response, send);
      socket?.uncork();
    }
    this.opened.abort();
  }

  /** Makes the response as it was before the handler, so that the application's error handler can write it. */
  #startOver(): void {
    const response = this.#response;
    // Middleware that has seen one response would ignore a second, so the error goes straight to Node's methods.
    for (const name of ['_send', 'write', 'writeHead', 'end']) Reflect.deleteProperty(response, name);
    response._header = response._contentLength = null;
    response._hasBody = response.req.method !== 'HEAD';
    response.finished = response.chunkedEncoding = false;
    response.statusCode = 500;
    response.statusMessage = '';
    for (const name of response.getHeaderNames()) response.removeHeader(name);
    for (const [name, value] of Object.entries(this.#headersBefore))
      response.setHeader(name, value as string);
    // A handler that still writes must not end the process with an unhandled error.
    response.on('error', () => {});
  }
}
