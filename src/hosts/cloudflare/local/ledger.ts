import { FILES_PER_KEY, FILES_PER_OBJECT, FILES_PER_SOCKET, type FileBudget } from './file-budget.ts';

/** workerd closes an object ten seconds after its last event. */
const CLOSED_AFTER_MS = 12_000;
const HURRIED_LEFTOVERS = 16;

/** What is known of one key's object. The object itself keeps most of it up to date. */
interface Entry {
  readonly id: string;
  usedAtMs: number;
  /** When the last lease runs out. No event need mark that moment. */
  heldUntilMs: number;
  /** If not, the object's own alarm will erase its rows in time, and so bring it back into the ledger. */
  mayBeEmpty: boolean;
  /** An acquire or a socket has been let in, and has not been answered yet. */
  isExpected: boolean;
  calls: number;
  sockets: number;
  isOpen: boolean;
  isClosing: boolean;
}

export type Purpose = 'acquire' | 'socket' | 'other';
export type Verdict = 'go' | 'wait' | 'too many keys' | 'too many sockets';

const filesFor = (sockets: number): number => FILES_PER_OBJECT + sockets * FILES_PER_SOCKET;
const isInUse = (entry: Entry): boolean =>
  entry.heldUntilMs > Date.now() || entry.sockets > 0 || entry.isExpected;
/** Closing an object would drop its sockets and its calls. Its leases are on disk, and do not mind. */
const isPinned = (entry: Entry): boolean => entry.sockets > 0 || entry.calls > 0 || entry.isExpected;

/**
 * The objects that are open or in use, and the descriptors that they need.
 *
 * It only plans. If it is wrong, a request waits or is refused, or a file stays longer than it had to. Whether an
 * object may be closed or removed is for the object to decide.
 */
export class Ledger {
  /** The objects of an earlier run that have not been looked at yet. */
  readonly #leftovers = new Set<string>();
  /** Those of them that were open when that run ended. Their holders are on their way back, so they keep a place. */
  readonly #returning = new Set<string>();
  /** Is called when there is work that should not wait for the next round. */
  onWork = (): void => {};
  readonly #budget: FileBudget;
  readonly #entries = new Map<string, Entry>();
  #sockets = 0;

  constructor(budget: FileBudget) {
    this.#budget = budget;
  }

  inherit(id: string, wasOpen: boolean): void {
    if (this.#entries.has(id)) return;
    this.#leftovers.add(id);
    if (wasOpen) this.#returning.add(id);
  }

  /** Returns the objects of an earlier run to look at next: one, unless new keys may be waiting for their places. */
  nextLeftovers(): string[] {
    if (this.#returning.size > 0 && !this.#isRoomy()) return [...this.#returning].slice(0, HURRIED_LEFTOVERS);
    const [id] = this.#leftovers;
    return id ? [id] : [];
  }

  /** Decides whether a request may go to its object now. If it may, its descriptors are booked. */
  enter(id: string, purpose: Purpose): Verdict {
    const known = this.#entries.get(id);
    const objection = known?.isClosing ? 'wait' : this.#isRoomy() ? undefined : this.#objection(id, purpose);
    if (objection) return objection;
    const entry = this.touch(id);
    entry.isExpected ||= purpose !== 'other';
    if (purpose === 'socket') this.setSockets(entry, entry.sockets + 1);
    return 'go';
  }

  /** Notes that the object is open, or is about to be. */
  touch(id: string): Entry {
    const entry = this.#entryOf(id);
    entry.usedAtMs = Date.now();
    if (!entry.isOpen) {
      entry.isOpen = true;
      if (!this.#isRoomy()) this.onWork();
    }
    return entry;
  }

  setSockets(entry: Entry, sockets: number): void {
    this.#sockets += sockets - entry.sockets;
    entry.sockets = sockets;
    if (!this.#isRoomy()) this.onWork();
  }

  /** Puts the object in line to be closed, as a leftover is. */
  closeSoon(id: string): void {
    this.#leftovers.add(id);
    this.onWork();
  }

  /** Holds back the object's requests until `finishClosing`. */
  startClosing(id: string): void {
    this.#entryOf(id).isClosing = true;
    this.#leftovers.delete(id);
  }

  finishClosing(id: string, isClosed: boolean): void {
    const entry = this.#entryOf(id);
    entry.isClosing = false;
    if (isClosed) this.#closed(entry);
  }

  /** Returns the objects to close if too many are open: first those that nobody holds, and the oldest first. */
  surplus(): string[] {
    const files = this.#isRoomy() ? 0 : this.#openFiles();
    if (files <= this.#budget.crowded) return [];
    return [...this.#entries.values()]
      .filter((entry) => entry.isOpen && !isPinned(entry))
      .sort((a, b) => Number(isInUse(a)) - Number(isInUse(b)) || a.usedAtMs - b.usedAtMs)
      .slice(0, Math.ceil((files - this.#budget.inUse) / FILES_PER_OBJECT))
      .map(({ id }) => id);
  }

  /** Writes off the objects that workerd has closed by now. Returns those that should have nothing stored. */
  review(): string[] {
    const nowMs = Date.now();
    const empty: string[] = [];
    for (const entry of this.#entries.values()) {
      if (entry.calls > 0 || Math.abs(nowMs - entry.usedAtMs) < CLOSED_AFTER_MS) continue;
      entry.isExpected = false;
      if (!isInUse(entry) && entry.mayBeEmpty) empty.push(entry.id);
      else this.#closed(entry);
    }
    return empty;
  }

  #entryOf(id: string): Entry {
    let entry = this.#entries.get(id);
    if (!entry) {
      const flags = { mayBeEmpty: true, isExpected: false, isOpen: false, isClosing: false };
      entry = { id, usedAtMs: 0, heldUntilMs: 0, calls: 0, sockets: 0, ...flags };
      this.#entries.set(id, entry);
      this.#leftovers.delete(id);
      // It counts as held until its object says otherwise, which the first step does.
      entry.isExpected = this.#returning.delete(id);
    }
    return entry;
  }

  #closed(entry: Entry): void {
    entry.isOpen = false;
    entry.isExpected = false;
    if (!isInUse(entry)) this.#entries.delete(entry.id);
  }

  /** Whether one more key would fit even if every known one were in use. That spares the counting below. */
  #isRoomy(): boolean {
    return (
      (this.#entries.size + this.#returning.size + 1) * FILES_PER_KEY + this.#sockets * FILES_PER_SOCKET <=
      this.#budget.inUse
    );
  }

  #objection(id: string, purpose: Purpose): Verdict | undefined {
    const { inUse, open, openInUse } = this.#budget;
    const known = this.#entries.get(id);
    const hasPlace = known ? isInUse(known) : this.#returning.has(id);
    if (purpose !== 'other' && !hasPlace) {
      const files = this.#sum((each) => (isInUse(each) ? filesFor(each.sockets || 1) : 0));
      if (files + FILES_PER_KEY > inUse) return 'too many keys';
      if (files + (this.#returning.size + 1) * FILES_PER_KEY > inUse) return 'wait';
    }
    if (purpose === 'socket') {
      const files = this.#sum((each) => (each.sockets > 0 ? filesFor(each.sockets) : 0));
      if (files + (known?.sockets ? FILES_PER_SOCKET : FILES_PER_KEY) > inUse) return 'too many sockets';
    }
    const needed =
      (known?.isOpen || known?.sockets ? 0 : FILES_PER_OBJECT) +
      (purpose === 'socket' ? FILES_PER_SOCKET : 0);
    return needed > 0 && this.#openFiles() + needed > (hasPlace ? openInUse : open) ? 'wait' : undefined;
  }

  /** A frame on a socket opens its object unannounced, so an object with a socket always counts as open. */
  #openFiles(): number {
    return this.#sum((each) => (each.isOpen || each.sockets > 0 ? filesFor(each.sockets) : 0));
  }

  #sum(filesOf: (entry: Entry) => number): number {
    let files = 0;
    for (const entry of this.#entries.values()) files += filesOf(entry);
    return files;
  }
}
