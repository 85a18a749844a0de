/** Holds the grants that a client makes itself against the frames that have reached it. */
import type { Machine } from '../world/machine.ts';
import type { Timeline } from '../world/timeline.ts';
import type { Asking } from './asking.ts';

const LAST_BATCH = 15;
const LAST_BATCH_MS = 50;

/** What a client has been told about one lease with a block of fences. */
interface Block {
  key: string;
  machine: Machine;
  firstFence: number;
  usedFence: number;
  lastFence: number;
  heardAtMs: number;
  wantedAtMs: number;
  grantsSinceWanted: number;
}

export class Keepers {
  readonly #timeline: Timeline;
  readonly #blocks = new Map<string, Block>();

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
  }

  /** To be called as a frame reaches a client. */
  heard(machine: Machine, text: string): void {
    if (!/"lastFence"|"recall"/.test(text)) return;
    const { status, key, id, fence, lastFence, wanted } = JSON.parse(text);
    const { nowMs } = this.#timeline;
    let block = this.#blocks.get(id);
    // A client that asks again may have dropped the first answer, with a socket that it had given up.
    const isUnused = block?.usedFence === block?.firstFence;
    if (status === 'locked' && (isUnused || fence > (block?.lastFence ?? 0))) {
      const unwanted = { wantedAtMs: Infinity, grantsSinceWanted: 0 };
      block = { key, machine, firstFence: fence, usedFence: fence, lastFence, heardAtMs: nowMs, ...unwanted };
      this.#blocks.set(id, block);
    }
    if (!block) return;
    if (lastFence)
      Object.assign(block, { lastFence: Math.max(block.lastFence, lastFence), heardAtMs: nowMs });
    if (wanted || status === 'recall') block.wantedAtMs = Math.min(block.wantedAtMs, nowMs);
  }

  took(asking: Asking, key: string, fence: number): void {
    const { who, machine, sinceMs, keepMs = 0 } = asking;
    const timeline = this.#timeline;
    const block = [...this.#blocks.values()].find(
      (each) =>
        each.key === key && each.machine === machine && fence > each.firstFence && fence <= each.lastFence,
    );
    if (!block) return;
    timeline.count('keeper: granted locally');
    if (fence <= block.usedFence)
      timeline.violate('fences rise', `${who} got ${fence} after ${block.usedFence}`);
    block.usedFence = fence;

    // A call with several locks hears of its grant only once it has the others, so only its start is known.
    const grantedByMs = asking.isSingle ? timeline.nowMs : sinceMs;
    if ((grantedByMs - block.heardAtMs) * machine.rate > keepMs)
      timeline.violate(
        'a keeper stays in touch',
        `${who} got ${key} after ${grantedByMs - block.heardAtMs} ms of silence`,
      );

    if (grantedByMs <= block.wantedAtMs) return;
    timeline.count('keeper: granted in the last batch');
    const lateMs = (grantedByMs - block.wantedAtMs) * machine.rate;
    if (++block.grantsSinceWanted > LAST_BATCH || lateMs > LAST_BATCH_MS) {
      const place = `${block.grantsSinceWanted} callers and ${Math.round(lateMs)} ms`;
      timeline.violate('a keeper gives way', `${who} got ${key} ${place} after it was wanted`);
    }
  }
}
