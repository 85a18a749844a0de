import { type LockError, messageOf } from '../../../../src/protocol/lock-error.ts';
import { codeOf } from '../driver.ts';
import { inBatches, LOGS_AT_ONCE } from '../list.ts';
import type {
  Compaction,
  Exchange,
  LastingFault,
  Shortening,
  Store,
  WakeUpConnection,
  WakeUpEvents,
} from '../store.ts';
import type { Connections } from './connections.ts';
import { Installation, readOnlyError } from './installation.ts';
import { SWEEP_BATCH, wholePage } from './schema.ts';
import { openWakeUps } from './wake-ups.ts';

/** By SQLSTATE, or its class. */
const FAULTS: Record<string, LastingFault> = {
  '25006': 'read_only',
  '28': 'unauthorized',
  '42501': 'forbidden',
  '53300': 'queue_full',
  '3D': 'invalid',
  '3F': 'invalid',
  '42': 'invalid',
};

/** The driver's own errors have no code, and a pooler has one code for all of its errors. */
const FAULTS_BY_WORDING: [RegExp, LastingFault][] = [
  [/^SASL|(password|SASL) authentication failed|Tenant or user not found/, 'unauthorized'],
  [/^no such database|^unsupported startup parameter/, 'invalid'],
  [/does not support SSL|establishing an SSL connection/, 'invalid'],
  [/SSL (connection is )?required|connection is insecure|pg_hba.*(no encryption|SSL off)/, 'invalid'],
  [/in a hot standby/, 'read_only'],
  [/^no more connections allowed|max client connections reached/i, 'queue_full'],
];

const EXCHANGE = ['$1', '$2', '$3', '$4', '$5', '$6', '$7', 'NULL'];

export class PostgresStore implements Store {
  readonly #connections: Connections;
  readonly #installation: Installation;
  readonly #report: (error: LockError) => void;

  constructor(connections: Connections, schema: string | undefined, report: (error: LockError) => void) {
    this.#connections = connections;
    this.#installation = new Installation(connections, schema);
    this.#report = report;
  }

  async exchange({ log, since, entry, ask, notify, keepMs }: Exchange): Promise<string> {
    const values = [
      log,
      since,
      entry,
      ask,
      notify.map(({ wakeUp }) => wakeUp),
      notify.map((each) => each.since),
      keepMs,
    ];
    const read = (schema?: string) => this.#connections.query(wholePage(schema), schema ? [log] : []);
    return String(
      await this.#installation.call('exchange', EXCHANGE, values, entry === null ? read : undefined),
    );
  }

  async probe(): Promise<void> {
    if ((await this.#connections.query('SHOW transaction_read_only')) === 'on') throw readOnlyError();
  }

  compact({ log, position, snapshot, dropBefore }: Compaction): Promise<unknown> {
    return this.#installation.call(
      'compact',
      ['$1', '$2', '$3', '$4'],
      [log, position, snapshot, dropBefore],
    );
  }

  shorten({ log, position, untilMs }: Shortening): Promise<unknown> {
    return this.#installation.call('shorten', ['$1', '$2', '$3'], [log, position, untilMs]);
  }

  async sweep(): Promise<boolean> {
    return Number(await this.#installation.call('sweep', ['NULL'], [])) === SWEEP_BATCH;
  }

  async *logs(): AsyncIterable<string[]> {
    const schema = await this.#installation.findSchema();
    if (!schema) return;
    const sql = `SELECT string_agg(log, ' ' ORDER BY log)
      FROM (SELECT log FROM ${schema}.herdlock_logs WHERE log > $1 ORDER BY log LIMIT ${LOGS_AT_ONCE}) AS batch`;
    yield* inBatches(
      async (after) => (await this.#connections.query(sql, [after]))?.toString().split(' ') ?? [],
    );
  }

  openWakeUp(name: string, events: WakeUpEvents): Promise<WakeUpConnection | undefined> {
    return openWakeUps(this.#connections, name, events, this.#report);
  }

  faultOf(error: unknown): LastingFault | undefined {
    const byWording = FAULTS_BY_WORDING.find(([wording]) => wording.test(messageOf(error)))?.[1];
    return byWording ?? FAULTS[codeOf(error)] ?? FAULTS[codeOf(error).slice(0, 2)];
  }

  close(): Promise<unknown> {
    return this.#connections.close();
  }
}
