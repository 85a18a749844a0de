// The parts of the `pg` package that are used here.

export interface PgPool {
  Client: new (options: object) => PgClient;
  options: { max: number; connectionString?: string; onConnect?(client: PgClient): unknown };
  totalCount: number;
  idleCount: number;
  connect(
    done: (error: unknown, client: LentClient | undefined) => void,
  ): Promise<LentClient | undefined> | undefined;
  on(event: 'error', listener: () => void): unknown;
  emit(event: 'connect', client: PgClient): unknown;
  end(): Promise<void>;
}

export interface PgClient {
  processID: number | null;
  readyForQuery?: boolean;
  /** The native driver has none. */
  connection?: { on(event: 'readyForQuery', listener: (message: { status: string }) => void): unknown };
  /** Older drivers do not have it. */
  getTransactionStatus?(): string | null;
  connect(): Promise<unknown>;
  query(query: object): Promise<{ rows?: unknown[][] }>;
  on(event: 'error' | 'end', listener: () => void): unknown;
  on(event: 'notification', listener: (notification: { channel: string; payload: string }) => void): unknown;
  off(event: 'error', listener: () => void): unknown;
  unref?(): void;
  end(): Promise<void>;
}

export interface LentClient extends PgClient {
  release(error?: unknown): void;
}
