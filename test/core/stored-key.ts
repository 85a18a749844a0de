import { KeyState } from '../../src/core/key-state.ts';
import { step } from '../../src/core/step.ts';

/** The real core in the smallest shell. It keeps copies of what the effects say to store, and nothing else. */
export class StoredKey {
  state = new KeyState();
  rows = { holders: new Map(), waiters: new Map() };

  step(command, world) {
    const effects = step(this.state, command, world);
    for (const [table, rows] of Object.entries(this.rows)) {
      for (const { kind, item } of effects[table]) {
        if (kind === 'put') rows.set(item.id, structuredClone(item));
        else rows.delete(item.id);
      }
    }
    return effects;
  }

  /** Storage keeps no order, so the rows come back in another. */
  rebuild() {
    const read = (rows) => structuredClone([...rows.values()]).reverse();
    const { lastFence, usedAtMs } = this.state;
    const { holders, waiters } = this.rows;
    this.state = new KeyState({ lastFence, usedAtMs, holders: read(holders), waiters: read(waiters) });
  }
}
