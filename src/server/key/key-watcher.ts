import { systemClock } from '../../leasing/clock.ts';
import { callBoard } from '../board/board-stub.ts';
import { Reporter } from '../board/reporter.ts';
import { log } from '../log.ts';
import type { KeyNamespace } from '../placement.ts';
import { KeyLog } from './key-log.ts';
import type { KeyWatcher } from './key-server.ts';

/** Passes what happens on a key to the log and, if the deployment has one, to the board. */
export function watchKey(
  key: string | undefined,
  board: KeyNamespace | undefined,
  tick: () => void,
): KeyWatcher {
  const keyLog = new KeyLog(log, systemClock.wallMs);
  const reporter =
    key !== undefined && board
      ? new Reporter({
          key,
          after: systemClock.after,
          tick,
          send: async (summary) =>
            (await callBoard(board, { op: 'report', key, summary }, systemClock)).status === 'ok',
        })
      : undefined;
  return {
    stepped(state, effects, nowMs) {
      keyLog.stepped(key, effects, nowMs);
      return reporter?.stepped(state, effects, nowMs) ?? Infinity;
    },
    refused: (failure) => keyLog.refused(key, failure),
  };
}
