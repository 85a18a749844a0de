import type { Context } from 'hono';
import type { StatusCode } from 'hono/utils/http-status';
import type { HttpReply } from '../answers.ts';

export function send(c: Context, { status, headers, body }: HttpReply): Response {
  // A status such as 204 must not have a body, even an empty one.
  return c.newResponse(body.length > 0 ? body : null, status as StatusCode, headers);
}
