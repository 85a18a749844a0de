import { createHmac } from 'node:crypto';

export const inSeconds = (seconds) => Date.now() / 1000 + seconds;
export const part = (json) => Buffer.from(JSON.stringify(json)).toString('base64url');

/** A JWT made without Hono, as another language's library would make it. It lasts an hour unless it says otherwise. */
export function sign(claims, secret, alg = 'HS256') {
  const signed = `${part({ alg, typ: 'JWT' })}.${part({ exp: inSeconds(3600), ...claims })}`;
  return `${signed}.${createHmac(`sha${alg.slice(2)}`, secret)
    .update(signed)
    .digest('base64url')}`;
}
