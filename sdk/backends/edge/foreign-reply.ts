/** Makes sense of an HTTP reply that is not the service's: something in front of it has answered instead. */

/** A longer `Retry-After` is cut to this, so that one stray header cannot keep a client away for hours. */
const LONGEST_PAUSE_MS = 60_000;

function causeOf(status: number, cloudflareCode: string | undefined): string {
  if (cloudflareCode === '1027') return "The free plan's daily limit is used up.";
  if (cloudflareCode === '1042') return 'A Worker cannot fetch another on its zone. Use a service binding.';
  if (status === 429) return 'A rate limit before the service refused the request.';
  if ([401, 403, 407].includes(status))
    return 'A firewall or a login before the service refused the request.';
  return status >= 500 ? 'The service, or a proxy before it, is failing.' : 'Check the url.';
}

/** Only a number from the page is repeated, and never its text. */
export function explain(url: string, status: number, page: string): string {
  const code = /error(?: code)?:? (1\d{3})\b/i.exec(page)?.[1];
  return `${url} answered HTTP ${status}${code ? ` (error ${code})` : ''}, but not as Herdlock does. ${causeOf(status, code)}`;
}

/** The pause that a `Retry-After` header asks for, in seconds or as a date. */
export function retryAfterMs(header: string | null | undefined, wallMs: number): number {
  const ms = /^\d+$/.test(header ?? '') ? Number(header) * 1000 : Date.parse(header ?? '') - wallMs;
  return Math.min(ms || 0, LONGEST_PAUSE_MS);
}
