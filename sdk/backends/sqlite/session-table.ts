/** Who uses the file, and the mail that waits for them. A socket is named after its session. */

import type { Send } from '../../../src/core/moves.ts';
import type { Json } from '../../../src/protocol/messages.ts';
import type { SqliteConnection } from './connection.ts';
import type { Thread } from './threads.ts';

export interface Peer {
  name: string;
  thread: Thread;
  heardMs: number;
}

interface PeerRow {
  name: string;
  thread: string;
  heard_ms: number;
}

/** One transaction's messages for one session. A thousand waiters may get one value, so it is stored once. */
interface MailBatch {
  sends: (Send & { value?: number })[];
  values: Json[];
}

export function socketPrefix(session: string): string {
  return `${session}.`;
}

export function sessionOf(socket: string | null): string {
  return socket?.split('.')[0] ?? '';
}

export class SessionTable {
  readonly #db: SqliteConnection;

  constructor(db: SqliteConnection) {
    this.#db = db;
  }

  all(): Peer[] {
    return this.#db.all<PeerRow>('SELECT * FROM herdlock_sessions').map(peerOf);
  }

  find(name: string): Peer | undefined {
    const row = this.#db.get<PeerRow>('SELECT * FROM herdlock_sessions WHERE name = ?', name);
    return row && peerOf(row);
  }

  put({ name, thread, heardMs }: Peer): void {
    this.#db.run('REPLACE INTO herdlock_sessions VALUES (?, ?, ?)', name, JSON.stringify(thread), heardMs);
  }

  remove(name: string): void {
    this.#db.run('DELETE FROM herdlock_sessions WHERE name = ?', name);
    this.discardMail(name);
  }

  post(session: string, serial: number, sends: Send[]): void {
    const batch: MailBatch = { sends: [], values: [] };
    for (const send of sends) {
      const value = send.message.status === 'done' ? send.message.value : undefined;
      if (value === undefined) batch.sends.push(send);
      else {
        if (batch.values.at(-1) !== value) batch.values.push(value);
        batch.sends.push({ ...send, message: { status: 'done' }, value: batch.values.length - 1 });
      }
    }
    this.#db.run('INSERT INTO herdlock_mail VALUES (?, ?, ?)', session, serial, JSON.stringify(batch));
  }

  mailAfter(session: string, serial: number): Send[] {
    const sql = 'SELECT letter FROM herdlock_mail WHERE session = ? AND serial > ? ORDER BY serial';
    return this.#db.all<{ letter: string }>(sql, session, serial).flatMap((row) => {
      const { sends, values }: MailBatch = JSON.parse(row.letter);
      return sends.map<Send>(({ value, ...send }) =>
        value === undefined ? send : { ...send, message: { status: 'done', value: values[value] } },
      );
    });
  }

  discardMail(session: string): void {
    this.#db.run('DELETE FROM herdlock_mail WHERE session = ?', session);
  }
}

function peerOf({ name, thread, heard_ms }: PeerRow): Peer {
  return { name, thread: JSON.parse(thread), heardMs: heard_ms };
}
