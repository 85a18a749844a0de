import type { Response } from 'express';
import type { HttpReply } from '../answers.ts';

/** Does nothing if another middleware, such as a timeout, has answered meanwhile. */
export function send(response: Response, { status, headers, body }: HttpReply): void {
  if (response.headersSent) return;
  // Express's own `set` and `send` would add a charset or a type that a stored response did not have.
  for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
  response.status(status).end(body);
}
