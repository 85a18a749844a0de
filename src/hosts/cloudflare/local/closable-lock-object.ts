import { type Holder, minHoldEndMs } from '../../../core/key-state.ts';
import { HolderTable } from '../../../server/key/holder-table.ts';
import { LockObject, rowsOf } from '../lock-object.ts';
import { removeObject } from './key-files.ts';
import { droppedAlarms, type LocalEnv, ledger } from './shared.ts';

/** The message of the error with which `close` rejects when it has done its work. */
export const CLOSED = 'The object was closed while it was idle.';
/** Listing the sockets takes time in proportion to their number, so a burst of them is counted once. */
const RECOUNT_AFTER_MS = 50;
/** An alarm that is later than this is not waited for. */
const LATEST_ALARM_MS = 2000;

function endOfLast(holders: Iterable<Holder>): number {
  let endMs = 0;
  for (const holder of holders)
    endMs = Math.max(endMs, holder.ended ? 0 : holder.expiresAtMs, minHoldEndMs(holder));
  return endMs;
}

/** A key's object that keeps the ledger informed, and that can close itself and remove its own files. */
export class ClosableLockObject extends LockObject {
  readonly #id: string;
  #calls = 0;
  #willRecount = false;
  #isInAlarm = false;

  constructor(ctx: DurableObjectState, env: LocalEnv) {
    const id = ctx.id.toString();
    if (droppedAlarms.noteOpened(id)) {
      // A key that finds no alarm sets one in its next step.
      void ctx.blockConcurrencyWhile(() => ctx.storage.deleteAlarm().then(() => ctx.storage.sync()));
    }
    super(ctx, env, (forgetAtMs, holders) => {
      const entry = ledger.touch(id);
      entry.heldUntilMs = endOfLast(holders);
      entry.mayBeEmpty = forgetAtMs !== null && forgetAtMs <= Date.now();
      entry.isExpected = false;
    });
    this.#id = id;
    // An instance that failed has lost its calls and sockets without a word.
    const entry = ledger.touch(id);
    entry.calls = 0;
    if (entry.sockets > 0) this.#recountSockets();
  }

  override async fetch(request: Request): Promise<Response> {
    ledger.touch(this.#id).calls = ++this.#calls;
    try {
      return await super.fetch(request);
    } finally {
      ledger.touch(this.#id).calls = --this.#calls;
      if (request.method !== 'POST') this.#recountSockets();
    }
  }

  override webSocketClose(socket: WebSocket): void {
    super.webSocketClose(socket);
    this.#recountSockets();
  }

  override webSocketError(socket: WebSocket): void {
    super.webSocketError(socket);
    this.#recountSockets();
  }

  override alarm(): void {
    super.alarm();
    this.#isInAlarm = true;
    setTimeout(() => {
      this.#isInAlarm = false;
      // The janitor knows objects by their ids, so an alarm that it caused brings up an instance without its key's
      // name. Callers should not meet that one, which cannot report to the board.
      if (this.ctx.id.name === undefined) ledger.closeSoon(this.#id);
    }, 1);
  }

  /**
   * Ends this instance unless it is busy, and removes its files if they hold no row. This is the only place
   * that removes a key's files, and it cannot race with a grant:
   *
   * 1. Only an instance of this object can grant the key, and workerd runs one instance at a time.
   * 2. This instance gets no event from the check to its end, because `blockConcurrencyWhile` holds them back.
   * 3. It ends whether or not the removal works, since a callback that throws ends it too. So it never writes to
   *    a file that has been removed. An event that was held back fails, and the next instance starts a new file.
   * 4. A file with no row says what no file says. A key keeps a row with its last fence until the clock is far
   *    past that fence, so fences keep rising.
   */
  close(): Promise<void> {
    return this.ctx.blockConcurrencyWhile(async () => {
      const entry = ledger.touch(this.#id);
      const { storage } = this.ctx;
      const alarmAtMs = await storage.getAlarm();
      // workerd would try an alarm again that was cut off, but it prints a stack trace first.
      const isAlarmDue =
        alarmAtMs !== null && alarmAtMs <= Date.now() && alarmAtMs > Date.now() - LATEST_ALARM_MS;
      if (this.#calls > 0 || this.#openSockets() > 0 || this.#isInAlarm || isAlarmDue) return;
      // Rows without an alarm would stay for ever.
      if (alarmAtMs === null && !new HolderTable(rowsOf(storage)).isEmpty) super.alarm();
      await storage.sync();
      const table = new HolderTable(rowsOf(storage));
      entry.heldUntilMs = endOfLast(table.stored.holders);
      entry.mayBeEmpty = table.isEmpty;
      if (table.isEmpty) await removeObject((this.env as LocalEnv).KEY_FILES, this.#id);
      this.ctx.abort(CLOSED);
    });
  }

  #openSockets(): number {
    return this.ctx.getWebSockets().filter(({ readyState }) => readyState === WebSocket.OPEN).length;
  }

  #recountSockets(): void {
    if (this.#willRecount) return;
    this.#willRecount = true;
    setTimeout(() => {
      this.#willRecount = false;
      const entry = ledger.touch(this.#id);
      ledger.setSockets(entry, this.#openSockets());
      entry.isExpected = false;
    }, RECOUNT_AFTER_MS);
  }
}
