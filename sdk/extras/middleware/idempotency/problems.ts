/** The errors of the Idempotency-Key header, as problem details (RFC 9457). None repeats what the caller sent. */
import type { HttpReply } from '../answers.ts';

function problem(status: number, title: string, detail: string, headers?: HttpReply['headers']): HttpReply {
  return {
    status,
    headers: { 'content-type': 'application/problem+json', ...headers },
    body: JSON.stringify({ status, title, detail }),
  };
}

export const MISSING = problem(400, 'Bad Request', 'This request needs an Idempotency-Key header.');
export const MALFORMED = problem(
  400,
  'Bad Request',
  'Idempotency-Key must be one string of 1 to 255 printable ASCII characters.',
);
export const RUNNING = problem(409, 'Conflict', 'A request with this Idempotency-Key is still running.', {
  'retry-after': '1',
});
export const TOO_LARGE = problem(
  413,
  'Content Too Large',
  'The body is too large for an idempotent request.',
);
export const CHANGED = problem(
  422,
  'Unprocessable Content',
  'This Idempotency-Key was used for another request.',
);

export function notKept(status: number, headers: HttpReply['headers']): HttpReply {
  const detail = `This request has already run, with status ${status}. Its response was too large to keep, or was cut off.`;
  return problem(410, 'Gone', detail, headers);
}
