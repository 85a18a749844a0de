/** Calls to the service. Each ends in `{ reply }` or in `{ problem, status? }`, whatever comes back. */

const TIMEOUT_MS = 10_000;

const isReport = ({ holders, waiters }) => Array.isArray(holders) && Array.isArray(waiters);
const hasCount = ({ count }) => Number.isInteger(count);

/** What tells each route's success from a proxy's or a login page's answer. */
const IS_SUCCESS = {
  token: ({ prefix }) => typeof prefix === 'string',
  keys: ({ keys }) => Array.isArray(keys),
  status: isReport,
  'set-limit': isReport,
  'force-release': hasCount,
  forget: hasCount,
};

/** Returns a function that calls a route with this token, and never rejects. */
export function callerWith(token, onUnauthorized) {
  // The service may be mounted under a path, which the address may give without its last slash.
  const base = location.origin + location.pathname.replace(/\/?$/, '/');

  return async (route, { query, body } = {}) => {
    let response;
    try {
      response = await fetch(`${base}v1/${route}?${new URLSearchParams(query)}`, {
        method: body ? 'POST' : 'GET',
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify(body),
        cache: 'no-store',
        redirect: 'error',
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
    } catch ({ name }) {
      return {
        problem: name === 'TimeoutError' ? 'The service does not answer.' : 'The service cannot be reached.',
      };
    }
    const reply = (await response.json().catch(() => null)) ?? {};
    if (response.ok && IS_SUCCESS[route](reply)) return { reply };
    const { status, message } = reply;
    if (response.ok || typeof status !== 'string' || typeof message !== 'string' || message === '') {
      return { problem: `The answer was HTTP ${response.status}, and not one of Herdlock's.` };
    }
    if (status === 'unauthorized') onUnauthorized(message);
    return { problem: message, status };
  };
}
