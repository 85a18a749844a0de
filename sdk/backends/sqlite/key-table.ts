/**
 * Steps keys that are stored as rows, one for each holder and waiter.
 *
 * Every write of a key raises its version and stamps the rows that it touches, and a claim that ends leaves
 * its row behind, empty, for a while. A session that has a key in memory therefore reads only what changed
 * since, however long the queue and whoever changed it.
 */
import type { EndReason } from '../../../src/core/ended-ids.ts';
import { type Holder, isHolder, KeyState, type Waiter } from '../../../src/core/key-state.ts';
import type { Send, World } from '../../../src/core/moves.ts';
import { type Command, step } from '../../../src/core/step.ts';
import { REMEMBERED_IDS } from '../../../src/protocol/limits.ts';
import { needsFormat2 } from '../../../src/protocol/messages.ts';
import type { SqliteConnection } from './connection.ts';
import { nameOf } from './format.ts';
import type { RecordTable } from './record-table.ts';

const CACHED_KEYS = 256;
/** For how many versions an ended claim keeps its row. */
const KEPT_VERSIONS = REMEMBERED_IDS;
const PRUNE_EVERY = 128;

interface KeyRow {
  /** Never used again, even for the same key. */
  id: number;
  version: number;
  last_fence: number;
  next_place: number;
  used_ms: number;
  due_ms: number;
}

interface Cached {
  id: number;
  version: number;
  state: KeyState;
}

export class SqliteKeyTable {
  readonly #db: SqliteConnection;
  /** Least recently used first. */
  readonly #cache = new Map<string, Cached>();

  constructor(db: SqliteConnection) {
    this.#db = db;
  }

  /** Must follow a rollback, which leaves the states in memory ahead of the file. */
  forget(): void {
    this.#cache.clear();
  }

  /** When some key next needs a tick, or is to be dropped. */
  nextDueMs(): number {
    return this.#db.get<{ ms: number | null }>('SELECT min(due_ms) AS ms FROM herdlock_keys')?.ms ?? Infinity;
  }

  due(nowMs: number, most: number): string[] {
    const sql = `SELECT key FROM herdlock_keys WHERE due_ms <= ? ORDER BY due_ms LIMIT ${most}`;
    return this.#db.all<{ key: string }>(sql, nowMs).map(({ key }) => JSON.parse(key));
  }

  /** The sockets with this prefix that hold or wait. */
  sockets(prefix: string): { key: string; socket: string }[] {
    const sql = `SELECT key, socket FROM herdlock_claims JOIN herdlock_keys ON herdlock_keys.id = key_id
      WHERE instr(socket, ?) = 1`;
    const rows = this.#db.all<{ key: string; socket: string }>(sql, prefix);
    return rows.map(({ key, socket }) => ({ key: JSON.parse(key), socket }));
  }

  /** The keys that have a holder or a waiter, as they are stored. */
  inUse(): { key: string; state: KeyState }[] {
    const sql = `SELECT * FROM herdlock_keys
      WHERE EXISTS (SELECT 1 FROM herdlock_claims WHERE key_id = herdlock_keys.id AND claim IS NOT NULL)`;
    const rows = this.#db.all<KeyRow & { key: string }>(sql);
    return rows.map((row) => ({ key: JSON.parse(row.key), state: this.#load(row, undefined) }));
  }

  run(
    key: string,
    commands: Command[],
    world: World,
    records: RecordTable,
    nextSerial: () => number,
  ): Send[] {
    const row = this.#rowOf(key);
    const state = row ? this.#load(row, this.#cache.get(key)) : new KeyState();
    this.#cache.delete(key);
    state.records = records.get(key);

    const sends: Send[] = [];
    const changed = new Set<string>();
    let recordsChanged = false;
    for (const command of commands) {
      if (row && command.type === 'request' && 'id' in command.request)
        this.#recall(row, state, command.request.id);
      // The rules do not store a holder's loss of its socket, but other sessions must see it.
      if (command.type === 'socket-closed')
        for (const { id } of state.onSocket(command.socket)) changed.add(id);
      const effects = step(state, command, world);
      for (const { item } of [...effects.holders, ...effects.waiters]) changed.add(item.id);
      for (const send of effects.sends) sends.push(send);
      recordsChanged ||= effects.recordsChanged;
      // An older release would take this waiter for a plain one.
      if (command.type === 'request' && needsFormat2(command.request) && effects.waiters.length > 0)
        records.make();
    }
    if (recordsChanged) records.put(key, state);

    const { wakeAtMs } = state;
    // The records have a row of their own, which needs neither the key's rows nor its place in memory.
    state.records = undefined;
    const dueMs = wakeAtMs ?? (state.forgetAtMs as number);
    if (state.forgetAtMs !== null && dueMs <= world.nowMs) {
      if (row) this.#drop(row);
      return sends;
    }
    const isChanged = changed.size > 0 || dueMs !== row?.due_ms;
    const cached = { id: row?.id ?? nextSerial(), version: (row?.version ?? 0) + Number(isChanged), state };
    if (isChanged) this.#store(key, cached, changed, dueMs);
    this.#cache.set(key, cached);
    if (this.#cache.size > CACHED_KEYS) this.#cache.delete(this.#cache.keys().next().value as string);
    return sends;
  }

  /** Brings the key's state in memory up to date, if there is one. It writes nothing. */
  refresh(key: string): void {
    const cached = this.#cache.get(key);
    this.#cache.delete(key);
    const row = cached && this.#rowOf(key);
    if (row) this.#cache.set(key, { id: row.id, version: row.version, state: this.#load(row, cached) });
  }

  #rowOf(key: string): KeyRow | undefined {
    const sql =
      'SELECT id, version, last_fence, next_place, used_ms, due_ms FROM herdlock_keys WHERE key = ?';
    return this.#db.get<KeyRow>(sql, nameOf(key));
  }

  #load(row: KeyRow, cached: Cached | undefined): KeyState {
    const isUsable =
      cached?.id === row.id && cached.version <= row.version && row.version - cached.version < KEPT_VERSIONS;
    const state = isUsable ? cached.state : new KeyState();
    type Row = { id: string; claim: string | null };
    if (!isUsable) {
      const sql = 'SELECT id, claim FROM herdlock_claims WHERE key_id = ? AND claim IS NOT NULL';
      catchUp(state, this.#db.all<Row>(sql, row.id));
    } else if (cached.version < row.version) {
      const sql = `SELECT id, claim FROM herdlock_claims INDEXED BY herdlock_claims_by_version
        WHERE key_id = ? AND version > ?`;
      catchUp(state, this.#db.all<Row>(sql, row.id, cached.version));
    }
    return Object.assign(state, {
      lastFence: row.last_fence,
      usedAtMs: row.used_ms,
      nextPlace: row.next_place,
    });
  }

  /** Another session may have ended this id. */
  #recall(row: KeyRow, state: KeyState, id: string): void {
    if (state.find(id)) return;
    const sql = 'SELECT ended FROM herdlock_claims WHERE key_id = ? AND id = ?';
    const ended = this.#db.get<{ ended: EndReason | null }>(sql, row.id, id)?.ended;
    if (ended) state.endedIds.add(id, ended);
  }

  #store(key: string, { id: keyId, version, state }: Cached, changed: Set<string>, dueMs: number): void {
    this.#db.run(
      `INSERT INTO herdlock_keys VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
       SET (version, last_fence, next_place, used_ms, due_ms) =
       (excluded.version, excluded.last_fence, excluded.next_place, excluded.used_ms, excluded.due_ms)`,
      ...[keyId, nameOf(key), version, state.lastFence, state.nextPlace, state.usedAtMs, dueMs],
    );
    for (const id of changed) {
      const claim = state.find(id);
      const columns = claim
        ? [isHolder(claim) ? claim.socket : claim.to.socket, JSON.stringify(claim), null]
        : [null, null, state.endedIds.get(id) ?? null];
      this.#db.run('REPLACE INTO herdlock_claims VALUES (?, ?, ?, ?, ?, ?)', keyId, id, version, ...columns);
    }
    if (version % PRUNE_EVERY !== 0) return;
    const sql = 'DELETE FROM herdlock_claims WHERE key_id = ? AND version <= ? AND claim IS NULL';
    this.#db.run(sql, keyId, version - KEPT_VERSIONS);
  }

  #drop({ id }: KeyRow): void {
    this.#db.run('DELETE FROM herdlock_claims WHERE key_id = ?', id);
    this.#db.run('DELETE FROM herdlock_keys WHERE id = ?', id);
  }
}

/** Brings a state up to date with the rows that changed. */
function catchUp(state: KeyState, rows: { id: string; claim: string | null }[]): void {
  const holders: Holder[] = [];
  const waiters: Waiter[] = [];
  for (const row of rows) {
    const known = state.find(row.id);
    const claim: Holder | Waiter | null = row.claim === null ? null : JSON.parse(row.claim);
    if (known && claim && rankOf(known) === rankOf(claim) && isHolder(known) === isHolder(claim)) {
      state.update(known, claim);
      continue;
    }
    if (known && isHolder(known)) state.removeHolder(known);
    else if (known) state.removeWaiter(known);
    if (claim && isHolder(claim)) holders.push(claim);
    else if (claim) waiters.push(claim);
  }
  const byRank = (a: Holder | Waiter, b: Holder | Waiter) => rankOf(a) - rankOf(b);
  for (const holder of holders.sort(byRank)) state.addHolder(holder);
  for (const waiter of waiters.sort(byRank)) state.addWaiter(waiter);
}

function rankOf(claim: Holder | Waiter): number {
  return isHolder(claim) ? claim.fence : claim.place;
}
