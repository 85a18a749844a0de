/** What `idempotent` does in every framework: handle a request under `once`, or say what to answer in its place. */
import { Abort } from '../../../../src/leasing/signal.ts';
import { count, flag, milliseconds, onceFields, text } from '../../../../src/protocol/fields.ts';
import { hasCode } from '../../../../src/protocol/lock-error.ts';
import { locksField } from '../../../../src/protocol/locks-field.ts';
import { callback, field, list, optional, parse, record } from '../../../../src/protocol/schema.ts';
import type { Locks } from '../../../client/locks.ts';
import type { Attempt } from '../../../client/once.ts';
import { type AcquireOptions, acquireFields } from '../../../client/options.ts';
import { isRefusal, REFUSAL } from '../answers.ts';
import { DEFAULT_AFTER_HANG_UP_MS, type Guard, withCountdown } from '../guard.ts';
import type { From } from '../options.ts';
import { CHANGED, MALFORMED, MISSING, RUNNING, TOO_LARGE } from './problems.ts';
import { Recording, replayOf, type StoredResponse } from './recording.ts';
import { fingerprintOf, parseKey, type RequestView, scopedKey } from './request.ts';

export interface IdempotentOptions<Request>
  extends Pick<AcquireOptions, 'ttlMs' | 'maxHoldMs' | 'maxQueue' | 'minScope' | 'owner'> {
  /** Returns the id of the authenticated user or account. It becomes part of a key, so it must not be a secret. */
  caller: From<Request, string>;
  /** Answer 400 to a request without the header. Default false. */
  required?: boolean;
  /** How long a repeat waits for a request that is still running, before it gets 409. Default 0. */
  waitMs?: number;
  /** How long a response is remembered. Default one day. */
  retainMs?: number;
  /** More headers of the response to replay. */
  headers?: string[];
  /** The largest body that is read for the fingerprint. Default 10 MiB. */
  maxBodyBytes?: number;
  /** How long a response that has begun may go on after a hang-up. Default 30,000. */
  afterHangUpMs?: number;
}

const { ttlMs, maxHoldMs, maxQueue, minScope, owner, waitMs } = acquireFields;
const headerName = field<string>(
  'the name of a header other than Set-Cookie',
  (input) => typeof input === 'string' && /^(?!set-cookie$)[\w-]+$/i.test(input),
);
const idempotentOptions = record({
  caller: callback(),
  required: optional(flag),
  headers: optional(list(headerName, 64, 'names')),
  maxBodyBytes: optional(count(0, Infinity)),
  afterHangUpMs: optional(milliseconds(0, Infinity)),
  retainMs: onceFields.retainMs,
  ...{ waitMs, ttlMs, maxHoldMs, maxQueue, minScope, owner },
});
const callerField = text(1, 256);

export function createIdempotencyGuard<Request>(
  locks: Locks,
  given: IdempotentOptions<Request>,
  viewOf: (request: Request) => RequestView,
): Guard<Request> {
  parse(locksField, locks, 'locks');
  const {
    caller: _,
    required,
    headers = [],
    maxBodyBytes = 10 * 2 ** 20,
    afterHangUpMs = DEFAULT_AFTER_HANG_UP_MS,
    ...options
  } = parse(idempotentOptions, given, 'options');

  return async (request, hungUp, handle) => {
    const view = viewOf(request);
    if (view.header === undefined) return required ? MISSING : 'skipped';
    const sentKey = parseKey(view.header);
    if (!sentKey) return MALFORMED;
    const key = scopedKey(parse(callerField, await given.caller(request), 'The result of caller()'), sentKey);
    const body = await view.body(maxBodyBytes);
    if (!body) return TOO_LARGE;
    const fingerprint = await fingerprintOf(view, body);
    let handling: Promise<void> | undefined;

    async function work(lease: Attempt): Promise<StoredResponse> {
      const recording = new Recording(hungUp, headers);
      const lost = new Abort();
      // A lost lease spoils no response here. The work has been done, and an error would make the caller repeat it.
      handling = withCountdown(
        afterHangUpMs,
        (error) => lost.abort(error),
        (startCountdown) => handle({ lease, lost, loss: () => undefined, startCountdown }, recording),
      );
      await handling;
      const stored = recording.toStored();
      if (!stored) throw new Error('The handler did not succeed, so its response is not stored.');
      return stored;
    }

    try {
      const stored = await locks.once(key, work, { waitMs: 0, ...options, fingerprint, signal: hungUp });
      return handling ? 'handled' : replayOf(stored);
    } catch (error) {
      // Once the handler has run, its own response or error stands, whether or not it could be stored.
      if (handling) return handling.then(() => 'handled' as const);
      if (hasCode(error, 'mismatch')) return CHANGED;
      if (hasCode(error, 'timeout')) return RUNNING;
      if (isRefusal(error, hungUp)) return REFUSAL;
      throw error;
    }
  };
}
