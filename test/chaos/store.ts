import type { Cell, Recorder } from './history.ts';

export interface StoreRequest {
  call: string;
  fences: Record<string, number>;
  /** Absent for a read. */
  write?: Record<string, { value: number; replaces: string | null }>;
}

export interface StoreReply {
  call: string;
  /** Absent if a fence was stale. */
  cells?: Record<string, Cell>;
}

/**
 * The resource that the locks guard. It lives outside the clients, so that pausing one never stops it.
 * Only the fence protects it: a write is not compared with what the cell holds.
 */
export function fencedStore(record: Recorder, { fencing }: { fencing: boolean }) {
  const cells: Record<string, Cell> = {};
  const highest = new Map<string, number>();

  function answer({ call, fences, write }: StoreRequest): StoreReply {
    const claims = Object.entries(fences);
    if (fencing && claims.some(([key, fence]) => fence < (highest.get(key) ?? 0))) {
      record({ type: 'refused', call, op: write ? 'write' : 'read' });
      return { call };
    }
    // On a read too. Otherwise a stale write could land between the next holder's read and its write.
    for (const [key, fence] of claims) highest.set(key, fence);
    if (write) {
      const replaces: Record<string, string | null> = {};
      for (const [key, change] of Object.entries(write)) {
        cells[key] = { value: change.value, update: call };
        replaces[key] = change.replaces;
      }
      record({ type: 'stored', call, replaces });
    }
    const found = claims.map(([key]) => [key, cells[key] ?? { value: 0, update: null }]);
    return { call, cells: Object.fromEntries(found) };
  }

  return { answer, cells };
}
