import { MessageChannel } from 'node:worker_threads';

// This keeps the process alive. It is a port rather than a timer, so that fake timers neither see it nor run it.
// Both ends are kept, because Bun closes a channel once it has collected one of them.
let anchor: MessageChannel | undefined;
let pendingWork = 0;

export function keepAlive(work: Promise<unknown>): void {
  if (!anchor) {
    anchor = new MessageChannel();
    // Bun and Deno wait only for a port that has a listener.
    anchor.port1.on('message', () => {});
  }
  if (pendingWork++ === 0) anchor.port1.ref();
  work.then(leave, leave);
}

function leave(): void {
  if (--pendingWork === 0) anchor?.port1.unref();
}
