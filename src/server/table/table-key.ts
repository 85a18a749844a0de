import type { Holder, KeyState } from '../../core/key-state.ts';
import type { Effects } from '../../core/moves.ts';
import type { Records } from '../../core/records.ts';
import type { Cancel } from '../../leasing/signal.ts';
import type { Failure } from '../../protocol/messages.ts';
import { type KeyHost, KeyServer, type KeyStorage, type KeyWatcher } from '../key/key-server.ts';
import type { ServerSocket, SocketHost } from '../key/key-sockets.ts';
import type { TableEndedIds } from './ended-ids.ts';
import type { TableLink } from './link.ts';
import type { HolderRow } from './storage.ts';

/** A key in use. Most have one holder and nobody else, and are then no more than this. */
export class TableKey {
  readonly key: string;
  rows: HolderRow[] = [];
  links: Set<TableLink> | undefined;
  /** They are read at the key's first event, and are `null` if it has none. */
  records: Records | null | undefined;
  /** Present during an event, and for as long as the key has more than a holder. */
  active: ActiveKey | undefined;

  constructor(key: string) {
    this.key = key;
  }
}

/** What a key needs of its table. */
export interface KeyOwner extends Pick<KeyHost, 'nowMs' | 'randomBytes'> {
  readonly endedIds: TableEndedIds;
  lastFence(): number;
  recordsOf(key: string): Records | undefined;
  /** Runs the work as an event of the key, unless that server is gone by then. */
  after(active: ActiveKey, ms: number, run: () => void): Cancel;
  stepped(key: TableKey, state: KeyState, effects: Effects, nowMs: number): void;
  refused(key: string, failure: Failure): void;
  log(line: Record<string, unknown>): void;
}

/** A key's server, and the platform as that server sees it. */
export class ActiveKey implements KeyHost, KeyWatcher, SocketHost {
  readonly tableKey: TableKey;
  readonly server: KeyServer;
  /** As the last step left it. */
  state: KeyState | undefined;
  readonly #owner: KeyOwner;

  constructor(tableKey: TableKey, owner: KeyOwner) {
    this.tableKey = tableKey;
    this.#owner = owner;
    this.server = new KeyServer(this, null);
  }

  get sockets(): SocketHost {
    return this;
  }

  get watcher(): KeyWatcher {
    return this;
  }

  nowMs(): number {
    return this.#owner.nowMs();
  }

  after(ms: number, run: () => void): Cancel {
    return this.#owner.after(this, ms, run);
  }

  get randomBytes(): KeyHost['randomBytes'] {
    return this.#owner.randomBytes;
  }

  openStorage(): KeyStorage {
    const { key, rows } = this.tableKey;
    const { endedIds } = this.#owner;
    if (this.tableKey.records === undefined) this.tableKey.records = this.#owner.recordsOf(key) ?? null;
    return {
      stored: {
        lastFence: this.#owner.lastFence(),
        holders: rows.map(({ holder }): Holder => holder),
        records: this.tableKey.records ?? undefined,
        endedIds: { get: (id) => endedIds.get(key, id), add: (id, reason) => endedIds.add(key, id, reason) },
      },
      // The table stores what it hears in `stepped`, which also comes before anything is sent.
      isEmpty: true,
      write: doNothing,
    };
  }

  list(): Iterable<ServerSocket> {
    return this.tableKey.links ?? [];
  }

  lastPingAtMs(link: ServerSocket): number {
    return (link as TableLink).socket.heardAtMs;
  }

  // A timer costs the table no write, so it wakes each key at its exact deadline, and drops an idle one at once.
  readonly wakesOnTime = true;

  setAlarm(): void {}

  erase(): void {}

  log(line: Record<string, unknown>): void {
    this.#owner.log({ ...line, key: this.tableKey.key });
  }

  stepped(state: KeyState, effects: Effects, nowMs: number): number {
    this.state = state;
    this.#owner.stepped(this.tableKey, state, effects, nowMs);
    return Infinity;
  }

  refused(failure: Failure): void {
    this.#owner.refused(this.tableKey.key, failure);
  }
}

function doNothing(): void {}
