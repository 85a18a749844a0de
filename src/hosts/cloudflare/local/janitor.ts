import { DurableObject } from 'cloudflare:workers';
import { messageOf } from '../../../protocol/lock-error.ts';
import { log, rationed } from '../../../server/log.ts';
import { CLOSED, type ClosableLockObject } from './closable-lock-object.ts';
import { DROPPED_ALARMS_FILE } from './dropped-alarms.ts';
import { listObjects, removeFile } from './key-files.ts';
import { droppedAlarms, type LocalEnv, ledger } from './shared.ts';

const ROUND_MS = 1000;
/** Between two turns of the requests, the janitor does this share of its backlog, so it keeps up with any load. */
const SHARE_PER_TURN = 0.01;

const logFailure = rationed(log, Date.now);

/**
 * Asks keys' objects to close: when descriptors run short, when they have nothing stored, and once for each file
 * of an earlier run. It stores nothing, and is an object only because a loop cannot outlive a request.
 */
export class Janitor extends DurableObject<LocalEnv> {
  #isStarted = false;

  override async fetch(): Promise<Response> {
    if (!this.#isStarted) void this.#run();
    this.#isStarted = true;
    return new Response();
  }

  async #run(): Promise<never> {
    for (const { id, wasOpen } of await listObjects(this.env.KEY_FILES).catch(this.#failed)) {
      ledger.inherit(id, wasOpen);
    }
    let empty: string[] = [];
    let reviewedAtMs = 0;
    for (;;) {
      if (empty.length === 0 && Math.abs(Date.now() - reviewedAtMs) >= ROUND_MS) {
        empty = ledger.review();
        reviewedAtMs = Date.now();
      }
      const share = empty.splice(0, Math.ceil(empty.length * SHARE_PER_TURN));
      const due = new Set([...ledger.surplus(), ...share, ...ledger.nextLeftovers()]);
      if (due.size === 0 && droppedAlarms.areMissing) await this.#alarmsAreBack();
      await (due.size > 0 ? this.#closeAll(due) : this.#rest());
    }
  }

  async #alarmsAreBack(): Promise<void> {
    droppedAlarms.noteAllOpened();
    await removeFile(this.env.KEY_FILES, DROPPED_ALARMS_FILE).catch(this.#failed);
  }

  async #rest(): Promise<void> {
    let timer: number | null = null;
    await new Promise<void>((resolve) => {
      timer = setTimeout(resolve, ROUND_MS);
      ledger.onWork = resolve;
    });
    clearTimeout(timer);
  }

  async #closeAll(ids: Set<string>): Promise<void> {
    for (const id of ids) ledger.startClosing(id);
    // workerd runs a timer only when it has nothing else to run. So this gives other requests their turn, and lets
    // those that are on their way to these objects arrive, which would otherwise fail and be sent again.
    await scheduler.wait(1);
    for (const id of ids) ledger.finishClosing(id, await this.#close(id));
  }

  /** Returns whether the object's instance has ended. */
  async #close(id: string): Promise<boolean> {
    const { LOCKS } = this.env;
    try {
      await (LOCKS.get(LOCKS.idFromString(id)) as DurableObjectStub<ClosableLockObject>).close();
      return false;
    } catch (error) {
      if (messageOf(error) !== CLOSED) this.#failed(error);
      return true;
    }
  }

  #failed(error: unknown): never[] {
    logFailure({ event: 'error', error: `The data folder could not be tidied: ${error}` });
    return [];
  }
}
