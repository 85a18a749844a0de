import { MessageChannel, type MessagePort } from 'node:worker_threads';

// This keeps the process alive. It is a port rather than a timer, so that fake timers neither see it nor run it.
let anchor: MessagePort | undefined;
let pendingWork = 0;

export function keepAlive(work: Promise<unknown>): void {
  // Bun and Deno wait only for a port that has a listener.
  anchor ??= new MessageChannel().port1.on('message', () => {});
  if (pendingWork++ === 0) anchor.ref();
  const leave = () => {
    if (--pendingWork === 0) anchor?.unref();
  };
  work.then(leave, leave);
}
