/** The service as a client with no SDK sees it. It uses web APIs alone, so it runs in Node and in workerd. */

export const newId = () => crypto.randomUUID();
export const newKey = () => `key:${crypto.randomUUID()}`;
export const HOUR_MS = 3_600_000;

/** Calls to the routes. Each gives the reply's JSON; `send` and `raw` add the HTTP status as `code`. */
export function routes(url, token, fetcher = fetch) {
  async function raw(path, init = {}) {
    const headers = { authorization: `Bearer ${token}`, ...init.headers };
    const response = await fetcher(`${url}${path}`, { ...init, headers });
    return { code: response.status, ...(await response.json()) };
  }
  const send = (op, body) => raw(`/v1/${op}`, { method: 'POST', body: JSON.stringify(body) });
  const lessCode = ({ code: _code, ...reply }) => reply;
  return {
    raw,
    send,
    post: (op, body) => send(op, body).then(lessCode),
    status: (key) => raw(`/v1/status?key=${encodeURIComponent(key)}`).then(lessCode),
  };
}

/**
 * An open socket's frames, read strictly in order, so that one sent by mistake fails the next expectation.
 * `ask` adds a `ref`, counted from 1.
 */
export function frames(socket) {
  const unread = [];
  const readers = [];
  let lastRef = 0;
  socket.addEventListener('message', ({ data }) => {
    const frame = data === 'pong' ? data : JSON.parse(data);
    if (readers.length > 0) readers.shift()(frame);
    else unread.push(frame);
  });
  const closed = new Promise((resolve) => socket.addEventListener('close', resolve));
  const next = () =>
    unread.length > 0 ? Promise.resolve(unread.shift()) : new Promise((resolve) => readers.push(resolve));
  function say(data) {
    socket.send(data);
    return next();
  }
  return {
    socket,
    closed,
    next,
    say,
    ask: (op, fields = {}) => say(JSON.stringify({ op, ref: ++lastRef, ...fields })),
    close() {
      socket.close(1000);
      return closed;
    },
  };
}
