import type { Cancel } from '../../../src/leasing/signal.ts';
import type { KeyRequest, Reply } from '../../../src/protocol/messages.ts';
import { HolderTable } from '../../../src/server/key/holder-table.ts';
import { type KeyHost, KeyServer } from '../../../src/server/key/key-server.ts';
import type { Input, Turn } from '../checks/turn.ts';
import { BoardReports } from './board-reports.ts';
import type { ServerEnd } from './server-end.ts';
import type { Surroundings } from './surroundings.ts';

const HIBERNATES_AFTER_MS = 10_000;
const LONGEST_PARKED_MS = 250;

/** What an instance needs from the Durable Object that outlives it. */
export interface InstanceHost {
  readonly world: Surroundings;
  readonly key: string;
  readonly rows: Map<string, string>;
  readonly alarmAtMs: number | null;
  nowMs(): number;
  isCurrent(instance: Instance): boolean;
  retire(instance: Instance): void;
  commit(turn: Turn, rows: Map<string, string> | undefined, changesAlarm: boolean): void;
}

/** A turn whose writes are not durable yet, and the messages that the output gate holds back for it. */
interface GatedTurn extends Turn {
  rows?: Map<string, string>;
  changesAlarm: boolean;
  held: (() => void)[];
}

/**
 * One life of a Durable Object, around the real `KeyServer`. It sees its own writes at once, but they become
 * durable later, and only if it is still the current instance. Nothing that it says leaves before then.
 */
export class Instance {
  readonly name: string;
  readonly #object: InstanceHost;
  readonly #sockets = new Set<ServerEnd>();
  readonly #calls = new Set<(error: Error) => void>();
  /** The calls over HTTP that have had their reply. */
  readonly #answered = new Set<string>();
  #rows: Map<string, string>;
  #alarmAtMs: number | null;
  #server: KeyServer | undefined;
  #reports: BoardReports | undefined;
  #turn!: GatedTurn;
  #gated = 0;
  #timers = 0;
  #resumed = Promise.resolve();
  #gateOpensAtMs = 0;
  #lastCall = 0;
  #isOver = false;

  constructor(object: InstanceHost, name: string) {
    this.#object = object;
    this.name = name;
    this.#rows = object.rows;
    this.#alarmAtMs = object.alarmAtMs;
  }

  call(request: KeyRequest, signal: AbortSignal | null | undefined): Promise<Reply> {
    const from = `http#${++this.#lastCall}`;
    const hangUp = new AbortController();
    return new Promise((resolve, reject) => {
      this.#calls.add(reject);
      const onHangUp = () => this.#run({ type: 'hung-up', from }, () => hangUp.abort());
      signal?.addEventListener('abort', onHangUp);
      this.#run({ type: 'request', from, request }, async (server) => {
        const message = await server.call(request, hangUp.signal);
        signal?.removeEventListener('abort', onHangUp);
        this.#answered.add(from);
        this.#say({ to: from, message, silentMs: 0 }, () => {
          this.#calls.delete(reject);
          resolve(message);
        });
      });
    });
  }

  accept(socket: ServerEnd): void {
    this.#sockets.add(socket);
    socket.heardAtMs = this.#object.nowMs();
    socket.send = (text) => {
      const { ref, ...message } = JSON.parse(text);
      const silentMs = this.#turn.nowMs - socket.heardAtMs;
      this.#say({ to: `${socket.name}#${ref}`, message, silentMs }, () => socket.transmit(text));
    };
    socket.onFrame = (text) => this.#received(socket, text);
    socket.onClose = () => {
      this.#run({ type: 'closed', socket: socket.name }, (server) => server.closed(socket));
      this.#sockets.delete(socket);
    };
    this.#run({ type: 'opened' }, (server) => server.opened(socket, this.#object.key));
  }

  /** A repeat of an alarm leaves the stored one as it is. */
  alarm(isRepeat: boolean): void {
    this.#run({ type: 'alarm' }, (server) => {
      if (!isRepeat) this.#setAlarm(null);
      server.alarm();
    });
  }

  /** Drops its memory, its writes that are not durable, and every socket, with no close event. */
  reset(): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#object.world.timeline.note?.(this.name, 'is reset');
    this.#object.retire(this);
    for (const socket of this.#sockets) socket.drop();
    for (const reject of this.#calls) reject(Object.assign(new Error('Object reset'), { retryable: true }));
  }

  #received(socket: ServerEnd, text: string): void {
    socket.heardAtMs = this.#object.nowMs();
    if (text === 'ping') {
      socket.pingedAtMs = socket.heardAtMs;
      socket.transmit('pong');
      return;
    }
    const { ref, ...request } = JSON.parse(text);
    const input = { type: 'request', from: `${socket.name}#${ref}`, socket: socket.name, request } as const;
    this.#run(input, (server) => server.received(socket, text));
  }

  #run(input: Input, handle: (server: KeyServer) => void): void {
    if (this.#isOver) return;
    const { timeline, chance, faults } = this.#object.world;
    if (this.#server && this.#couldSleepBefore(input)) {
      const isIdle = timeline.nowMs - this.#gateOpensAtMs > HIBERNATES_AFTER_MS;
      if (isIdle) timeline.count('object: woke from hibernation');
      if (isIdle || faults.strikes('hibernation', this.name)) this.#server = undefined;
    }
    const nowMs = this.#object.nowMs();
    const turn: GatedTurn = { nowMs, input, outputs: [], alarmAtMs: null, changesAlarm: false, held: [] };
    this.#turn = turn;
    timeline.note?.(this.name, `<- ${Object.values(input).map(show).join(' ')}`);
    this.#server ??= new KeyServer(this.#host(), this.#alarmAtMs);
    handle(this.#server);
    turn.alarmAtMs = this.#alarmAtMs;

    const writes = turn.rows !== undefined || turn.changesAlarm;
    const commitMs = writes ? chance.between(0.2, 3) + faults.delayMs('slow commit', 3000, this.name) : 0;
    this.#gateOpensAtMs = Math.max(this.#gateOpensAtMs, timeline.nowMs + commitMs);
    this.#gated++;
    timeline.at(this.#gateOpensAtMs, () => this.#commit(turn, writes));
  }

  /** Writes, timers and open requests keep an object awake. */
  #couldSleepBefore(input: Input): boolean {
    const newCalls = input.type === 'request' && input.socket === undefined ? 1 : 0;
    return this.#gated + this.#timers === 0 && this.#calls.size === newCalls && this.#reports?.pending === 0;
  }

  #commit(turn: GatedTurn, writes: boolean): void {
    if (this.#isOver) return;
    const object = this.#object;
    const { faults, chance, timeline } = object.world;
    const isCurrent = object.isCurrent(this);
    this.#gated--;
    if (writes && !isCurrent) timeline.count('object: stale instance stopped by a write');
    if (writes && (!isCurrent || faults.strikes('failed commit', this.name))) {
      this.reset();
      return;
    }
    if (isCurrent) object.commit(turn, turn.rows, turn.changesAlarm);
    // This one falls between a write and its reply.
    if (faults.strikes('restart', this.name)) {
      this.reset();
      return;
    }
    for (const release of turn.held) release();
    if (isCurrent && faults.strikes('overlapping instances', this.name)) {
      object.retire(this);
      timeline.after(chance.span(100, 8000), () => this.reset());
    }
  }

  #say(output: Turn['outputs'][number], release: () => void): void {
    const { timeline } = this.#object.world;
    const { status } = output.message;
    timeline.note?.(this.name, `-> ${output.to} ${show(output.message)}`);
    // The gate holds a message only for the writes that came before it.
    if (['locked', 'renewed', 'spent'].includes(status) && !this.#turn.rows) {
      timeline.violate('stored before heard', `${this.name} said "${status}" with no write before it`);
    }
    this.#turn.outputs.push(output);
    this.#turn.held.push(release);
  }

  #setAlarm(atMs: number | null): void {
    this.#turn.changesAlarm ||= atMs !== this.#alarmAtMs;
    this.#alarmAtMs = atMs;
  }

  #setRows(rows: Map<string, string>): void {
    this.#rows = rows;
    this.#turn.rows = rows;
  }

  #after(ms: number, run: () => void): Cancel {
    let isSet = true;
    const unset = () => {
      if (isSet) this.#timers--;
      isSet = false;
    };
    this.#timers++;
    this.#object.world.timeline.after(ms, () => {
      if (isSet) this.#run({ type: 'delay' }, run);
      unset();
    });
    return unset;
  }

  /** Gives a parked request a turn of its own, so that the ledger sees one request in each. No event comes between. */
  #parked(): (resume: () => void) => void {
    const { timeline } = this.#object.world;
    const { input } = this.#turn;
    const sinceMs = timeline.nowMs;
    timeline.count('key: request parked');
    this.#turn.input = { type: 'parked' };
    return (resume) => {
      if (timeline.nowMs - sinceMs > LONGEST_PARKED_MS + 1)
        timeline.violate(
          'waits end in time',
          `${this.name} parked a request for ${timeline.nowMs - sinceMs} ms`,
        );
      // A reply over HTTP is recorded a microtask after its step, and must still fall in that step's turn.
      this.#resumed = this.#resumed
        .then()
        .then()
        .then(() => this.#run(this.#isWaiting(input) ? input : { type: 'parked' }, resume));
    };
  }

  #isWaiting(input: Input): boolean {
    const { from, socket } = input as Input & { type: 'request' };
    return socket ? [...this.#sockets].some(({ name }) => name === socket) : !this.#answered.has(from);
  }

  #host(): KeyHost {
    const { chance, faults, timeline } = this.#object.world;
    this.#reports = new BoardReports(this.#object, () =>
      this.#run({ type: 'timer' }, (server) => server.tick()),
    );
    return {
      watcher: this.#reports,
      nowMs: () => this.#turn.nowMs,
      after: (ms, run) => this.#after(ms, run),
      parked: () => this.#parked(),
      randomBytes: chance.bytes,
      openStorage: () =>
        new HolderTable({
          list: () => [...this.#rows].map(([name, row]) => [name, JSON.parse(row)]),
          put: (name, row) => {
            if (faults.strikes('thrown write', this.name)) {
              this.#turn.threw = true;
              throw new Error('The disk is full');
            }
            // A write that changes nothing may be skipped, and then it proves nothing.
            const text = JSON.stringify(row);
            if (text !== this.#rows.get(name)) this.#setRows(new Map(this.#rows).set(name, text));
          },
          transaction: (work) => {
            const before = [this.#rows, this.#turn.rows] as const;
            try {
              work();
            } catch (error) {
              [this.#rows, this.#turn.rows] = before;
              throw error;
            }
          },
        }),
      sockets: { list: () => [...this.#sockets], lastPingAtMs: (socket) => (socket as ServerEnd).pingedAtMs },
      setAlarm: (atMs) => this.#setAlarm(atMs),
      erase: () => {
        this.#setRows(new Map());
        this.#setAlarm(null);
        this.#turn.erased = true;
      },
      log: (line) => {
        if (line.event === 'error' && !this.#turn.threw) timeline.violate('no crash', show(line));
      },
    };
  }
}

function show(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value).replaceAll('"', '');
}
