import { Deadlines } from '../../core/deadlines.ts';
import { deadlineOf, type Holder, type KeyState } from '../../core/key-state.ts';
import type { Effects } from '../../core/moves.ts';
import type { Records } from '../../core/records.ts';
import { Timer } from '../../leasing/clock.ts';
import { newId, type Runtime } from '../../leasing/runtime.ts';
import type { FrameData } from '../../protocol/frames.ts';
import type { Failure, KeyRequest, Reply } from '../../protocol/messages.ts';
import { MAX_BOARD_KEYS } from '../board/board.ts';
import { KeyLog } from '../key/key-log.ts';
import { TableEndedIds } from './ended-ids.ts';
import { Journal, type JournalHost } from './journal.ts';
import { SLICE, TABLE_LIMITS, type TableLimits } from './limits.ts';
import { type LinkedSocket, TableLink } from './link.ts';
import { ActiveKey, type KeyOwner, TableKey } from './table-key.ts';

interface TableHost extends JournalHost, Pick<Runtime, 'randomBytes'> {
  log(line: Record<string, unknown>): void;
  limits?: Partial<TableLimits>;
}

/** The longest sleep. Deadlines are on the wall clock, which may jump, and a failed storage is tried this often. */
const ROUND_MS = 1000;
/** These never take up more room, and so pass every limit. */
const OPS_WITHOUT_LIMIT: unknown[] = [
  'renew',
  'release',
  'force-release',
  'status',
  'settle',
  'forget',
  'set-limit',
];

/**
 * Many keys in one storage. Every event goes through the key's own `KeyServer`, as on Cloudflare. That server is
 * made when an event comes, and dropped once it knows nothing that is not stored.
 */
export class KeyTable {
  readonly journal: Journal;
  readonly sockets = new Set<LinkedSocket>();
  /** Set while the storage cannot be used. The table is then empty, and refuses everything. */
  failure: Failure | undefined;
  readonly #host: TableHost;
  readonly #limits: TableLimits;
  readonly #owner: KeyOwner;
  readonly #timer: Timer;
  readonly #keyLog: KeyLog;
  /** Stored holders name the links of earlier runs, so no name may come again. */
  readonly #runId: string;
  readonly #keys = new Map<string, TableKey>();
  #deadlines = new Deadlines<TableKey>();
  /** The links that are closed, and whose keys have not heard of it yet. */
  #closing: TableLink[] = [];
  #isStopped = false;
  #lastRow = 0;
  #lastLink = 0;
  #leases = 0;
  #links = 0;

  /** Throws if the storage cannot be opened. */
  constructor(host: TableHost) {
    const { clock } = host;
    this.#host = host;
    this.#limits = { ...TABLE_LIMITS, ...host.limits };
    this.#runId = newId(host).slice(0, 10);
    this.journal = new Journal(host, (failure) => this.#failed(failure));
    this.#timer = new Timer(clock, () => this.#wake());
    this.#keyLog = new KeyLog(host.log, clock.wallMs);
    this.#owner = {
      endedIds: new TableEndedIds(),
      nowMs: clock.wallMs,
      randomBytes: host.randomBytes,
      log: host.log,
      lastFence: () => this.journal.lastFence,
      recordsOf: (key) => this.#recordsOf(key),
      stepped: (tableKey, state, effects, nowMs) => this.#stepped(tableKey, state, effects, nowMs),
      refused: (key, failure) => this.#refused(key, failure),
      after: (active, ms, run) =>
        clock.after(ms, () => {
          if (active.tableKey.active !== active) return;
          run();
          this.#rest(active);
        }),
    };
    this.#load();
  }

  get keys(): Iterable<TableKey> {
    return this.#keys.values();
  }

  nowMs(): number {
    return this.#host.clock.wallMs();
  }

  /** Returns the keys with a cap, which the board lists even when they are idle: one more than it has room for. */
  cappedKeys(prefix: string): [key: string, records: Records][] {
    // Only the storage is searched, so it must first have this turn's caps.
    if (this.journal.pending?.records.size) this.journal.commit();
    if (this.failure) return [];
    return this.#use(() => this.#host.storage.cappedKeys(prefix, this.nowMs(), MAX_BOARD_KEYS + 1)) ?? [];
  }

  /** Returns why no lock can be had, if none can. */
  checkHealth(): Failure | undefined {
    if (!this.failure) this.#use(() => this.#host.storage.check());
    return this.failure;
  }

  /** Answers a request that came over HTTP. */
  async call(key: string, request: KeyRequest, signal?: AbortSignal, untilMs?: number): Promise<Reply> {
    const active = this.#admit(key, request);
    if (!(active instanceof ActiveKey)) return active;
    const replied = active.server.call(request, signal, untilMs);
    this.#rest(active);
    const reply = await replied;
    // A caller that hangs up ends its wait with no event of the table's.
    if (active.tableKey.active === active) this.#rest(active);
    return this.whenStored(reply);
  }

  /** Gives the reply once all that it may tell of is stored. */
  whenStored<T>(reply: T): Promise<T | Failure> {
    return new Promise((resolve) =>
      this.journal.hold((failure) => resolve(failure ?? this.failure ?? reply)),
    );
  }

  /** Passes on what a socket said on one link, or starts a watch there. Returns a refusal if the key never saw it. */
  receive(
    socket: LinkedSocket,
    number: number,
    key: string,
    data: FrameData | undefined,
    asked: Asked,
  ): Failure | undefined {
    let link = socket.links.get(number);
    if (link && link.key !== key) {
      const other = this.#keys.get(link.key);
      if (other?.active?.server.forgetIfUnused(link)) this.#removeLink(other, link);
      if (socket.links.has(number))
        return { status: 'invalid', message: 'This link is in use for another key. Choose another number.' };
      link = undefined;
    }
    const active = this.#admit(key, asked, link ? undefined : socket);
    if (!(active instanceof ActiveKey)) return active;
    link ??= this.#addLink(active.tableKey, socket, number);
    if (data === undefined) active.server.watch(link);
    else active.server.received(link, data);
    this.#rest(active, link);
    return undefined;
  }

  /** Ends a link as its client asked, before the client's next message. */
  close(link: TableLink): void {
    link.isClosed = true;
    const tableKey = this.#keys.get(link.key);
    if (!tableKey?.links?.has(link)) return;
    const active = this.#activate(tableKey);
    active.server.closed(link);
    this.#removeLink(tableKey, link);
    this.#rest(active);
  }

  /** Ends links in later turns, since there may be very many, or their key may be in the middle of a step. */
  closeSoon(links: Iterable<TableLink>): void {
    for (const link of links) this.#closing.push(link);
    this.#timer.runWithin(0);
  }

  /** Stores what is pending. The table does nothing more after this. */
  stop(): void {
    this.journal.commit();
    this.#timer.cancel();
    this.#isStopped = true;
    this.journal.fail(new Error('The service is stopping. Try again.'));
  }

  #load(): void {
    const { fenceCeiling, holders } = this.#host.storage.open();
    this.journal.start(fenceCeiling);
    for (const row of holders) {
      const tableKey = this.#keys.get(row.key) ?? this.#addKey(row.key);
      tableKey.rows = tableKey.rows.concat(row);
      this.#leases++;
      this.#lastRow = Math.max(this.#lastRow, row.row);
    }
    for (const tableKey of this.#keys.values())
      this.#deadlines.set(tableKey, Math.min(...tableKey.rows.map(({ holder }) => deadlineOf(holder))));
    this.#timer.runWithin(0);
  }

  #recordsOf(key: string): Records | undefined {
    const unwritten = this.journal.pending?.records.get(key);
    return unwritten === undefined ? this.#host.storage.recordsOf(key) : unwritten?.records;
  }

  #addKey(key: string): TableKey {
    const tableKey = new TableKey(key);
    this.#keys.set(key, tableKey);
    return tableKey;
  }

  /** Returns the key's server, or why it may not be asked. `newLinkOn` is the socket that needs another link. */
  #admit(key: string, asked: Asked, newLinkOn?: LinkedSocket): ActiveKey | Failure {
    if (this.failure) return this.failure;
    let tableKey = this.#keys.get(key);
    const full = OPS_WITHOUT_LIMIT.includes(asked.op)
      ? undefined
      : this.#limitReached(tableKey, asked, newLinkOn);
    if (full) {
      const failure: Failure = {
        status: 'queue_full',
        message: `The service is at its limit of ${full}. Try again later.`,
      };
      this.#refused(key, failure);
      return failure;
    }
    if (!tableKey) {
      const isAdopted = this.journal.pending?.adopted.has(key);
      const imported = isAdopted ? undefined : this.#use(() => this.#host.storage.importedHolders(key));
      if (this.failure) return this.failure;
      tableKey = this.#addKey(key);
      if (imported) {
        this.journal.change(false).adopted.add(key);
        // A request that is refused takes no step, and so would leave these leases without a deadline.
        this.#deadlines.set(tableKey, this.nowMs());
      }
      for (const holder of imported ?? []) this.#put(tableKey, holder);
    }
    return this.#activate(tableKey);
  }

  #limitReached(
    tableKey: TableKey | undefined,
    { id }: Asked,
    newLinkOn: LinkedSocket | undefined,
  ): string | undefined {
    const { keys, leases, links, linksPerSocket } = this.#limits;
    let full: string | undefined;
    if (!tableKey && this.#keys.size >= keys) full = `${keys} keys in use`;
    else if (this.#leases >= leases) full = `${leases} leases`;
    else if (newLinkOn && this.#links >= links) full = `${links} links`;
    else if (newLinkOn && newLinkOn.links.size >= linksPerSocket)
      full = `${linksPerSocket} links on one socket`;
    // An acquire that is sent again must still find its grant.
    return full && tableKey?.rows.some(({ holder }) => holder.id === id) ? undefined : full;
  }

  #activate(tableKey: TableKey): ActiveKey {
    tableKey.active ??= new ActiveKey(tableKey, this.#owner);
    return tableKey.active;
  }

  /** Follows each event, and drops what is no longer needed: links, the key's server, or the whole key. */
  #rest(active: ActiveKey, link?: TableLink): void {
    const { tableKey, server, state } = active;
    const mayRest = tableKey.rows.length <= 1 && server.isAtRest;
    const claims = tableKey.rows.length + (state?.waiting ?? 0);
    // A link also falls out of use through the events of others. Looking at them all must stay rare on a busy key.
    const looksAtAll = mayRest || (tableKey.links?.size ?? 0) > 2 * (claims + server.watches) + 8;
    for (const each of (looksAtAll ? tableKey.links : link && [link]) ?? [])
      if (!each.isClosed && server.forgetIfUnused(each)) this.#removeLink(tableKey, each);
    if (!mayRest) return;
    tableKey.active = undefined;
    if (tableKey.rows.length > 0 || tableKey.links?.size) return;
    this.#keys.delete(tableKey.key);
    this.#deadlines.delete(tableKey);
  }

  #addLink(tableKey: TableKey, socket: LinkedSocket, number: number): TableLink {
    const link = new TableLink(socket, number, `${this.#runId}${++this.#lastLink}`, tableKey.key);
    socket.links.set(number, link);
    tableKey.links ??= new Set();
    tableKey.links.add(link);
    this.#links++;
    return link;
  }

  #removeLink(tableKey: TableKey, link: TableLink): void {
    if (tableKey.links?.delete(link)) this.#links--;
    if (link.socket.links.get(link.number) === link) link.socket.links.delete(link.number);
  }

  #stepped(tableKey: TableKey, state: KeyState, effects: Effects, nowMs: number): void {
    this.journal.noteFence(state.lastFence);
    for (const { kind, item } of effects.holders) {
      if (kind === 'put') this.#put(tableKey, item);
      else this.#drop(tableKey, item, effects);
    }
    const { records = null } = state;
    tableKey.records = records;
    if (effects.recordsChanged)
      this.journal
        .change(true)
        .records.set(tableKey.key, records && { records, untilMs: state.recordsUntilMs });
    if (effects.wakeAtMs === null) this.#deadlines.delete(tableKey);
    else {
      this.#deadlines.set(tableKey, effects.wakeAtMs);
      if (effects.wakeAtMs - nowMs < ROUND_MS) this.#timer.runWithin(effects.wakeAtMs - nowMs);
    }
    this.#keyLog.stepped(tableKey.key, effects, nowMs);
    this.#host.metrics?.stepped(effects, nowMs);
  }

  #refused(key: string, failure: Failure): void {
    this.#keyLog.refused(key, failure);
    this.#host.metrics?.answered(failure.status);
  }

  #put(tableKey: TableKey, holder: Holder): void {
    let row = tableKey.rows.find((each) => each.holder.id === holder.id);
    if (row) row.holder = holder;
    else {
      row = { row: ++this.#lastRow, key: tableKey.key, holder };
      // Unlike `push`, this leaves no spare room in the array.
      tableKey.rows = tableKey.rows.concat(row);
      this.#leases++;
    }
    this.journal.change(true).holders.set(row.row, row);
  }

  /** The end of a lease needs a sync only if it was forced: the caller is told that its holder cannot renew. */
  #drop(tableKey: TableKey, { id }: Holder, { losses }: Effects): void {
    const isForced = losses.some(({ reason }) => reason === 'forced');
    const at = tableKey.rows.findIndex(({ holder }) => holder.id === id);
    for (const { row } of at < 0 ? [] : tableKey.rows.splice(at, 1)) {
      this.journal.change(isForced).holders.set(row, null);
      this.#leases--;
    }
  }

  /** Does one slice of the work that no request brings. */
  #wake(): void {
    if (this.#isStopped) return;
    this.#timer.runWithin(ROUND_MS);
    if (this.failure) {
      this.#recover();
      return;
    }
    for (const link of this.#closing.splice(-SLICE)) this.close(link);
    const nowMs = this.nowMs();
    for (let count = 0; count < SLICE; count++) {
      const due = this.#deadlines.first;
      if (!due || due.atMs > nowMs) break;
      const active = this.#activate(due.item);
      // A step that fails sets no deadline, and must not be tried again at once.
      this.#deadlines.set(due.item, nowMs + ROUND_MS);
      active.server.tick();
      this.#rest(active);
    }
    const hasMore = this.#use(() => this.#host.storage.sweep(nowMs, SLICE)) || this.#closing.length > 0;
    this.#timer.runWithin(hasMore ? 0 : (this.#deadlines.first?.atMs ?? Infinity) - this.nowMs());
  }

  #use<T>(work: () => T): T | undefined {
    try {
      return work();
    } catch (error) {
      this.journal.fail(error);
      return undefined;
    }
  }

  /** Memory is ahead of the storage, so all of it goes. Clients come back as they do after a restart. */
  #failed(failure: Failure): void {
    if (!this.#isStopped && this.failure?.message !== failure.message)
      this.#host.log({ event: 'error', error: failure.message });
    this.failure = failure;
    for (const tableKey of this.#keys.values()) {
      tableKey.active?.server.failCalls(failure);
      tableKey.active = undefined;
    }
    for (const socket of this.sockets) socket.reset();
    this.#owner.endedIds.clear();
    this.#keys.clear();
    this.#deadlines = new Deadlines();
    this.#closing = [];
    this.#leases = 0;
    this.#links = 0;
  }

  #recover(): void {
    try {
      this.#load();
      this.failure = undefined;
      this.#host.log({ event: 'recovered' });
    } catch (error) {
      this.journal.fail(error);
    }
  }
}

/** The parts of a request, checked or not, that the limits look at. */
interface Asked {
  op?: unknown;
  id?: unknown;
}
