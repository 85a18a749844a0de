import { once } from 'node:events';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';

/** The socket for all keys. `next()` reads its messages strictly in order, whichever frame they came in. */
export async function socketForAll({ url, token }) {
  const socket = new WebSocket(`${url}/v1/socket`, { headers: { authorization: `Bearer ${token}` } });
  onTestFinished(() => socket.terminate());
  await once(socket, 'open');
  socket.on('error', () => {});
  const frames = [];
  const unread = [];
  let read = 0;
  let onMessage = () => {};
  socket.on('message', (data: Buffer) => {
    const messages = `${data}` === 'pong' ? ['pong'] : JSON.parse(`${data}`);
    frames.push({ bytes: data.length, messages: messages.length });
    unread.push(...messages);
    onMessage();
  });
  async function take(count) {
    while (unread.length < read + count) await new Promise<void>((resolve) => (onMessage = resolve));
    read += count;
    return unread.slice(read - count, read);
  }
  const next = async () => (await take(1))[0];
  function send(messages) {
    for (let at = 0; at < messages.length; at += 1024)
      socket.send(JSON.stringify(messages.slice(at, at + 1024)));
  }
  return {
    socket,
    frames,
    closed: new Promise<number>((resolve) => socket.on('close', resolve)),
    take,
    next,
    send,
    say(data) {
      socket.send(data);
      return next();
    },
    ask(link, key, op, fields = {}) {
      send([{ link, key, op, ref: 1, ...fields }]);
      return next();
    },
  };
}
