/** An open handle of better-sqlite3 or of `node:sqlite`. */
export interface SqliteDatabase {
  exec(sql: string): unknown;
  prepare(sql: string): unknown;
}

type Value = string | number | null;

interface Statement {
  all(...values: Value[]): unknown[];
  run(...values: Value[]): unknown;
  safeIntegers?(on: boolean): void;
  setReadBigInts?(on: boolean): void;
  setReturnArrays?(on: boolean): void;
}

/** Statements and transactions that never block on a lock, over either driver. */
export class SqliteConnection {
  readonly #handle: SqliteDatabase;
  readonly #isBorrowed: boolean;
  readonly #statements = new Map<string, Statement>();

  /** A borrowed handle is the user's, and is left after each use as it was found. */
  constructor(handle: SqliteDatabase, isBorrowed: boolean) {
    this.#handle = handle;
    this.#isBorrowed = isBorrowed;
  }

  exec(sql: string): void {
    this.#handle.exec(sql);
  }

  all<Row>(sql: string, ...values: Value[]): Row[] {
    return this.#statement(sql).all(...values) as Row[];
  }

  get<Row>(sql: string, ...values: Value[]): Row | undefined {
    return this.all<Row>(sql, ...values)[0];
  }

  run(sql: string, ...values: Value[]): void {
    this.#statement(sql).run(...values);
  }

  /** Some pragmas are evaluated when they are prepared, so none is kept. */
  pragma<T>(pragma: string): T {
    const [row] = this.#prepare(`PRAGMA ${pragma}`).all();
    return Object.values(row as object)[0];
  }

  /** Throws at once if the database is busy. Nothing of `work` remains if it throws. */
  transaction<T>(kind: 'DEFERRED' | 'IMMEDIATE', work: () => T): T {
    const timeoutMs = this.#isBorrowed ? this.pragma<number>('busy_timeout') : 0;
    if (timeoutMs > 0) this.exec('PRAGMA busy_timeout = 0');
    try {
      // This fails while a write of the user's is still giving rows. A `BEGIN` would not, and its rollback would undo that.
      if (this.#isBorrowed) this.exec('SAVEPOINT herdlock; RELEASE herdlock');
      // This fails inside a transaction of the user's, whose rollback must never take a grant back.
      this.run(`BEGIN ${kind}`);
      return this.#commitAfter(work);
    } finally {
      if (timeoutMs > 0) this.exec(`PRAGMA busy_timeout = ${timeoutMs}`);
    }
  }

  /** What `work` commits, and all before it, is on the disk when this returns. A borrowed handle keeps its setting. */
  synced<T>(work: () => T): T {
    if (this.#isBorrowed) return work();
    const level = this.pragma<number>('synchronous');
    this.exec('PRAGMA synchronous = FULL');
    try {
      return work();
    } finally {
      this.exec(`PRAGMA synchronous = ${level}`);
    }
  }

  #commitAfter<T>(work: () => T): T {
    try {
      const result = work();
      this.run('COMMIT');
      return result;
    } catch (error) {
      try {
        this.exec('ROLLBACK');
      } catch {
        // After some errors SQLite has rolled back already.
      }
      throw error;
    }
  }

  #statement(sql: string): Statement {
    const statement = this.#statements.get(sql) ?? this.#prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  #prepare(sql: string): Statement {
    const statement = this.#handle.prepare(sql) as Statement;
    // The user's handle may have other defaults.
    statement.safeIntegers?.(false);
    statement.setReadBigInts?.(false);
    statement.setReturnArrays?.(false);
    return statement;
  }
}
