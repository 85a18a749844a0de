import { MAX_MESSAGE_BYTES, MAX_REF_BYTES } from './limits.ts';
import { hasCode, LockError } from './lock-error.ts';
import type { Failure, KeyRequest, Ref } from './messages.ts';
import { frames, parseJson, toAcquire, toRelease, toSettle, toThrottle } from './requests.ts';
import { isRecord, parse } from './schema.ts';
import { fitsBytes } from './text.ts';

export type Frame = { ref: Ref; request: KeyRequest } | { ref: Ref | undefined; refusal: Failure };

/** A frame as it came, or one message of a frame that held several. */
export type FrameData = string | ArrayBuffer | Record<string, unknown>;

/** Reads what a socket sent. For a bad frame it returns a refusal, with the frame's `ref` if it has a usable one. */
export function readFrame(data: FrameData, socketKey: string, newId: () => string): Frame {
  let ref: Ref | undefined;
  try {
    const { ref: givenRef, key, op, ...fields } = objectOf(data);
    ref = refOf(givenRef);
    if ((key ?? socketKey) !== socketKey) throw invalid('key is set by the socket. Leave it out of frames.');
    return { ref, request: requestOf(op, fields, newId) };
  } catch (error) {
    if (!hasCode(error, 'invalid')) throw error;
    return { ref, refusal: { status: 'invalid', message: error.message } };
  }
}

function invalid(message: string): LockError {
  return new LockError('invalid', message);
}

function objectOf(data: FrameData): Record<string, unknown> {
  if (data instanceof ArrayBuffer) throw invalid('The frame is binary. Send JSON as text.');
  if (typeof data !== 'string') return data;
  if (!fitsBytes(data, MAX_MESSAGE_BYTES))
    throw invalid(`The frame is over ${MAX_MESSAGE_BYTES} bytes. Send less.`);
  const json = parseJson(data, 'The frame');
  if (!isRecord(json)) throw invalid('The frame must be an object.');
  return json;
}

function refOf(ref: unknown): Ref {
  if (Number.isFinite(ref) || (typeof ref === 'string' && fitsBytes(ref, MAX_REF_BYTES))) return ref as Ref;
  throw invalid(`ref must be a number, or a string of up to ${MAX_REF_BYTES} bytes.`);
}

function requestOf(op: unknown, fields: unknown, newId: () => string): KeyRequest {
  switch (op) {
    case 'acquire-for-me':
    case 'acquire-for-any':
      return toAcquire(op, parse(frames.acquire, fields, 'The frame'), newId);
    case 'acquire-once':
      return toAcquire(op, parse(frames.acquireOnce, fields, 'The frame'), newId);
    case 'throttle':
      return toThrottle(parse(frames.throttle, fields, 'The frame'), newId);
    case 'settle':
      return toSettle(parse(frames.settle, fields, 'The frame'));
    case 'renew': {
      const { id, ttlMs, forMs, fence, keep, stop } = parse(frames.renew, fields, 'The frame');
      return { op, id, ttlMs, forMs, fence, keep, stop };
    }
    case 'release': {
      const body = parse(frames.release, fields, 'The frame');
      if (!body.keep) return toRelease(body.id, body);
      if (body.done || body.unused) throw invalid('keep cannot go with done or unused. Leave one out.');
      return { ...toRelease(body.id, body), fence: body.fence, keep: true };
    }
    default:
      throw invalid(
        'op must be acquire-for-me, acquire-for-any, acquire-once, renew, release, throttle or settle.',
      );
  }
}
