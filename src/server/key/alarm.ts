/** When a key's alarm must come. Setting one costs as much as a grant, so this asks for as few as it can. */
import type { KeyState } from '../../core/key-state.ts';
import { DEFAULT_TTL_MS, KEEP_IDLE_KEY_MS } from '../../protocol/limits.ts';

/** How late an idle key may be erased. A lease of up to this length needs only one alarm, whenever it is released. */
const ERASE_SLACK_MS = DEFAULT_TTL_MS;

interface Reasons {
  /** The next end of a lease or a wait. */
  deadlineMs: number | null;
  /** When the key may be erased, if it is idle. */
  forgetAtMs: number | null;
  /** When the next report to the board is due. */
  reportAtMs: number;
  /** Whether a socket watches the key, and so must hear of each lease's end. */
  isWatched: boolean;
}

/**
 * Whether the key's only holder has just been granted, over HTTP. Nobody waits for its end and it has no socket to
 * hear of it on, and whoever comes next settles the deadline first. So only a watch needs an alarm at its end.
 */
function isLoneNewGrant({ holders, waiting }: KeyState, nowMs: number): boolean {
  if (holders.size !== 1 || waiting > 0) return false;
  const [holder] = holders.values();
  return holder?.socket === null && holder.grantedAtMs === nowMs;
}

/** Returns the time to set the alarm to, unless one is already due by `latestMs`. Both may be `Infinity`. */
export function alarmFor(
  state: KeyState,
  { deadlineMs, forgetAtMs, reportAtMs, isWatched }: Reasons,
  nowMs: number,
): { atMs: number; latestMs: number } {
  if (!isWatched && isLoneNewGrant(state, nowMs) && (deadlineMs ?? Infinity) <= nowMs + ERASE_SLACK_MS) {
    // If the key is used only once, this one alarm will erase it.
    const atMs = Math.min(nowMs + KEEP_IDLE_KEY_MS + ERASE_SLACK_MS, reportAtMs);
    return { atMs, latestMs: atMs };
  }
  const atMs = Math.min(deadlineMs ?? forgetAtMs ?? Infinity, reportAtMs);
  return { atMs, latestMs: atMs === forgetAtMs ? Math.min(atMs + ERASE_SLACK_MS, reportAtMs) : atMs };
}
