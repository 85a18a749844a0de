/** Which web pages may call the service: its own, and those of the origins in HERDLOCK_ORIGINS. */
import type { MiddlewareHandler } from 'hono';
import { cors } from 'hono/cors';
import { LockError } from '../../protocol/lock-error.ts';
import { quote } from '../../protocol/text.ts';

/** Spelled as a browser sends it: in lower case, with no path and no default port. */
function tidy(origin: string): string {
  return /^https?:/i.test(origin) && URL.canParse(origin) ? new URL(origin).origin : origin;
}

function isListed(origin: string, list = ''): boolean {
  // Every sandboxed frame and local file calls itself "null", so that names nobody.
  return origin !== 'null' && list.split(/[\s,]+/).some((listed) => tidy(listed) === origin);
}

function isOwn(origin: string, url: string): boolean {
  const own = new URL(url);
  // Behind a proxy that ends TLS, the service sees its own address as http.
  return origin === own.origin || origin === `https://${own.host}`;
}

const allow = cors({
  origin: (origin) => origin,
  allowMethods: ['GET', 'POST'],
  allowHeaders: ['authorization', 'content-type'],
  maxAge: 600,
});

function refuse(origin: string): never {
  throw new LockError(
    'forbidden',
    `Pages of ${quote(origin)} may not call this service. Add it to HERDLOCK_ORIGINS.`,
  );
}

export const checkOrigin: MiddlewareHandler<{ Bindings: { HERDLOCK_ORIGINS?: string } }> = (c, next) => {
  const origin = c.req.header('origin');
  if (!origin || isOwn(origin, c.req.url)) return next();
  const isUpgrade = c.req.header('upgrade') !== undefined;
  // Behind a proxy that rewrites Host, only the browser knows that a page is the service's own.
  if (!isUpgrade && c.req.header('sec-fetch-site') === 'same-origin') return next();
  const proceed = isListed(origin, c.env.HERDLOCK_ORIGINS) ? next : () => refuse(origin);
  // Browsers apply no CORS to a socket. Any other refusal must be readable, or the page takes it for an outage.
  return isUpgrade ? proceed() : allow(c, proceed);
};
