/** Makes sense of an HTTP reply that is not the service's: something in front of it has answered instead. */

/** A longer `Retry-After` is cut to this, so that one stray header cannot keep a client away for hours. */
const LONGEST_PAUSE_MS = 60_000;

const FIREWALL = 'A firewall or a login refused the request.';

/** By Cloudflare's error code, or by HTTP status. */
const CAUSES: Record<string, string> = {
  1027: "The free plan's daily limit is used up.",
  1042: 'A Worker cannot fetch another on its zone. Use a service binding.',
  429: 'A rate limit before the service refused the request.',
  401: FIREWALL,
  403: FIREWALL,
  407: FIREWALL,
};

/** Only a number from the page is repeated, and never its text. */
export function explain(url: string, status: number, page: string): string {
  const code = /error(?: code)?:? (1\d{3})\b/i.exec(page)?.[1];
  const cause =
    CAUSES[code ?? ''] ??
    CAUSES[status] ??
    (status >= 500 ? 'The service or a proxy is failing.' : 'Check the url.');
  return `${url} answered HTTP ${status}${code ? ` (error ${code})` : ''}, but not as Herdlock does. ${cause}`;
}

/** The pause that a `Retry-After` header asks for, in seconds or as a date. */
export function retryAfterMs(header: string | null | undefined, wallMs: number): number {
  const ms = /^\d+$/.test(header ?? '') ? Number(header) * 1000 : Date.parse(header ?? '') - wallMs;
  return Math.min(ms || 0, LONGEST_PAUSE_MS);
}
