/** The keys' records, in rows that end by themselves. A file of format 1 has none, and no table for them. */
import type { KeyState } from '../../../src/core/key-state.ts';
import type { Records } from '../../../src/core/records.ts';
import type { SqliteConnection } from './connection.ts';
import { type Meta, moveToFormat2, nameOf } from './format.ts';

/** The table as one transaction sees it. */
export class RecordTable {
  readonly #db: SqliteConnection;
  readonly #meta: Meta;

  constructor(db: SqliteConnection, meta: Meta) {
    this.#db = db;
    this.#meta = meta;
  }

  make(): void {
    moveToFormat2(this.#db, this.#meta);
  }

  get(key: string): Records | undefined {
    if (this.#meta.format === 1) return undefined;
    const sql = 'SELECT records FROM herdlock_records WHERE key = ?';
    const row = this.#db.get<{ records: string }>(sql, nameOf(key));
    return row && JSON.parse(row.records);
  }

  put(key: string, { records, recordsUntilMs }: KeyState): void {
    this.make();
    const name = nameOf(key);
    const untilMs = recordsUntilMs === Infinity ? null : recordsUntilMs;
    if (records)
      this.#db.run('REPLACE INTO herdlock_records VALUES (?, ?, ?)', name, untilMs, JSON.stringify(records));
    else this.#db.run('DELETE FROM herdlock_records WHERE key = ?', name);
  }

  cappedKeys(): string[] {
    if (this.#meta.format === 1) return [];
    const sql = "SELECT key FROM herdlock_records WHERE json_type(records, '$.cap') IS NOT NULL";
    return this.#db.all<{ key: string }>(sql).map(({ key }) => JSON.parse(key));
  }

  /** When some row is next to be deleted. */
  nextDueMs(): number {
    if (this.#meta.format === 1) return Infinity;
    const sql = 'SELECT min(until_ms) AS ms FROM herdlock_records';
    return this.#db.get<{ ms: number | null }>(sql)?.ms ?? Infinity;
  }

  deleteEnded(most: number): void {
    if (this.#meta.format === 1) return;
    const ended = `SELECT rowid FROM herdlock_records WHERE until_ms <= ? LIMIT ${most}`;
    this.#db.run(`DELETE FROM herdlock_records WHERE rowid IN (${ended})`, this.#meta.now_ms);
  }
}
