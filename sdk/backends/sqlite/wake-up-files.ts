/**
 * SQLite cannot wake another process, so each session watches one small file of its own, and whoever leaves
 * it mail writes a byte there. Only the addressee wakes. The byte is a hint: if it fails, mail is merely late.
 */
import {
  chmodSync,
  closeSync,
  constants,
  mkdirSync,
  openSync,
  rmSync,
  statSync,
  watch,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import type { Cancel } from '../../../src/leasing/signal.ts';

export interface WakeUpFiles {
  /** Gives nothing if no watch can be had. The watch keeps no process alive. */
  listen(session: string, onNotified: () => void): Cancel | undefined;
  notify(session: string): void;
  remove(session: string): void;
}

const { O_CREAT, O_EXCL, O_NOFOLLOW = 0, O_NONBLOCK = 0, O_WRONLY } = constants;

export function wakeUpFilesBeside(databasePath: string): WakeUpFiles {
  const folder = `${databasePath}-wake`;

  function withFile<T>(session: string, use: (path: string) => T): T | undefined {
    try {
      // The name comes from the database, and must not lead out of the folder.
      return /^[\w-]+$/.test(session) ? use(join(folder, session)) : undefined;
    } catch {
      return undefined;
    }
  }

  const remove = (session: string) => withFile(session, (path) => rmSync(path, { force: true }));

  return {
    remove,

    notify: (session) =>
      withFile(session, (path) => {
        const descriptor = openSync(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
        try {
          writeSync(descriptor, '.');
        } finally {
          closeSync(descriptor);
        }
      }),

    listen: (session, onNotified) =>
      withFile(session, (path) => {
        // Whoever may write the database may notify, whatever this process's umask.
        const mode = statSync(databasePath).mode & 0o666;
        if (mkdirSync(folder, { recursive: true })) chmodSync(folder, mode | ((mode & 0o444) >> 2));
        remove(session);
        closeSync(openSync(path, O_WRONLY | O_CREAT | O_EXCL));
        chmodSync(path, mode);
        const watcher = watch(path, { persistent: false }, onNotified).on('error', () => {});
        return () => {
          watcher.close();
          remove(session);
        };
      }),
  };
}
