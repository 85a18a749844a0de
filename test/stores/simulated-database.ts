// A store in memory, on the simulation's clock, behind a network that delays, loses and repeats.
import { storeBackend } from '../../sdk/backends/log/backend.ts';
import { readRows } from '../../sdk/backends/log/format.ts';
import { Replica } from '../../sdk/backends/log/replica.ts';
import type { Compaction, Exchange, Shortening, Store } from '../../sdk/backends/log/store.ts';
import type { Machine } from '../simulation/world/machine.ts';
import { EPOCH_MS } from '../simulation/world/surroundings.ts';
import type { World } from '../simulation/world/world.ts';

interface Log {
  entries: { position: number; row: string }[];
  snapshot?: { position: number; row: string };
  keepUntilMs: number;
  /** Every row since the log began, whatever was compacted. */
  all: string[];
}

const rulesOf = (snapshot: string) => {
  const { lastFence, holders, waiters, ends, records } = readRows([snapshot]).snapshot.saved;
  return JSON.stringify({
    lastFence,
    holders,
    ends,
    records,
    waiters: waiters.map((each) => ({ ...each, place: 0 })),
  });
};

export class SimulatedDatabase {
  /** How likely each message is to be lost, held up or repeated. */
  faultRate = 0;
  bytes = 0;
  exchanges = 0;
  openStores = 0;
  readonly logs = new Map<string, Log>();
  readonly #world: World;
  readonly #wakeUps = new Map<string, { notify(log: string, entries: string): void; cut(): void }>();

  constructor(world: World) {
    this.#world = world;
  }

  /** Makes a client in this process. Without a wake-up connection, it polls. A borrowed pool is the application's own. */
  client(machine: Machine, hasWakeUp = true, isBorrowed = false) {
    const open = (): Store => {
      this.openStores++;
      const openedAtMs = this.#world.timeline.nowMs;
      const isLost = () => machine.isCutOff || openedAtMs < machine.connectionsDiedAtMs;
      return {
        exchange: (exchange) =>
          isLost() ? new Promise(() => {}) : this.#call(machine, () => this.#exchange(exchange)),
        compact: (compaction) => this.#call(machine, () => this.#compact(compaction)),
        shorten: (shortening) => this.#call(machine, () => this.#shorten(shortening)),
        openWakeUp: hasWakeUp ? (name, events) => this.#openWakeUp(machine, name, events) : undefined,
        close: async () => this.openStores--,
      };
    };
    const backend = storeBackend(
      { product: 'Simulated', address: undefined, scope: 'global', isBorrowed, open },
      {},
    );
    return this.#world.client(machine, { backend });
  }

  cutAWakeUp(): void {
    if (this.#wakeUps.size > 0) this.#world.chance.pick([...this.#wakeUps.values()]).cut();
  }

  #strikes(fault: string): boolean {
    if (!this.#world.chance.hits(this.faultRate)) return false;
    this.#world.timeline.count(fault);
    return true;
  }

  #travel(arrive: () => void): void {
    const { timeline, chance } = this.#world;
    timeline.after(this.#strikes('delay') ? chance.span(10, 6000) : chance.between(0.5, 1), arrive);
  }

  #call<T>(machine: Machine, run: () => T): Promise<T> {
    return new Promise((resolve, reject) => {
      const reply = (settle: () => void) => this.#travel(() => machine.deliver(settle));
      const reset = () => reply(() => reject(new Error('The connection was reset.')));
      if (machine.isDead || this.#strikes('lost request')) return reset();
      this.#travel(() => {
        let result = run();
        if (this.#strikes('repeat')) result = run();
        if (this.#strikes('lost reply')) reset();
        else reply(() => resolve(result));
      });
    });
  }

  async #openWakeUp(machine: Machine, name: string, events) {
    const close = () => {
      this.#wakeUps.delete(name);
      machine.connections.delete(close);
    };
    const tell = (run: () => void) =>
      this.#strikes('lost notification') || this.#travel(() => machine.deliver(run));
    await this.#call(machine, () => {});
    machine.connections.add(close);
    this.#wakeUps.set(name, {
      notify: (log, entries) => tell(() => events.notified(log, entries)),
      cut() {
        close();
        tell(events.closed);
      },
    });
    return { close };
  }

  #exchange({ log: name, since, entry, ask, notify, keepMs }: Exchange): string {
    const { nowMs } = this.#world.timeline;
    const nowUs = Math.floor((EPOCH_MS + nowMs) * 1000);
    if (this.logs.get(name)?.keepUntilMs < nowMs) this.logs.delete(name);
    const log = this.logs.get(name) ?? { entries: [], all: [], keepUntilMs: 0 };
    const after = (from: number) =>
      log.entries.filter(({ position }) => position > from).map(({ row }) => row);
    const dead = JSON.stringify(ask.filter((wakeUp) => !this.#wakeUps.has(wakeUp)));
    const isWhole = !log.entries.some(({ position }) => position === since);
    if (entry !== null) {
      const previous = log.entries.at(-1)?.position ?? 0;
      const position = Math.max(previous + 1, nowUs);
      const row = `[${position},${previous},${dead},${entry}]`;
      log.entries.push({ position, row });
      log.all.push(row);
      log.keepUntilMs = Math.max(log.keepUntilMs, nowMs + keepMs);
      this.logs.set(name, log);
    }
    for (const { wakeUp, since: from } of notify) {
      const entries = after(from).join('\n');
      this.bytes += entries.length;
      this.#wakeUps.get(wakeUp)?.notify(name, entries);
    }
    const rows = isWhole ? [log.snapshot?.row ?? '', ...after(log.snapshot?.position ?? 0)] : after(since);
    const keptUntilMs = entry === null ? 0 : EPOCH_MS + log.keepUntilMs;
    const page = [`[${nowUs},${isWhole},${dead},${keptUntilMs}]`, ...rows].join('\n');
    if (isWhole && since > 0) this.#world.timeline.count('restart from a snapshot');
    this.exchanges++;
    this.bytes += page.length + (entry?.length ?? 0);
    return page;
  }

  #shorten({ log: name, position, untilMs }: Shortening): void {
    const log = this.logs.get(name);
    this.exchanges++;
    if (log?.entries.at(-1).position === position) log.keepUntilMs = untilMs - EPOCH_MS;
  }

  #compact({ log: name, position, snapshot, dropBefore }: Compaction): void {
    const log = this.logs.get(name);
    if (!log?.entries.some((stored) => stored.position === position) || log.snapshot?.position >= position)
      return;
    log.snapshot = { position, row: snapshot };
    log.entries = log.entries.filter((stored) => stored.position >= dropBefore);
    this.bytes += snapshot.length;
    this.#world.timeline.count('compaction');

    const fromTheStart = new Replica();
    for (const stored of readRows(log.all).entries)
      if (stored.position <= position) fromTheStart.apply(stored);
    if (rulesOf(fromTheStart.snapshot()) !== rulesOf(snapshot)) {
      this.#world.timeline.violate('replicas agree', `the snapshot at ${position} differs from its log`);
    }
  }
}
