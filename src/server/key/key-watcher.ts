import { systemClock } from '../../leasing/runtime.ts';
import { callBoard } from '../board/board-stub.ts';
import { Reporter } from '../board/reporter.ts';
import { log } from '../log.ts';
import { KeyLog } from './key-log.ts';
import type { KeyWatcher } from './key-server.ts';
import type { KeyNamespace } from './key-stubs.ts';

/** Passes what happens on a key to the log and, if the deployment has one, to the board. */
export function watchKey(
  key: string | undefined,
  board: KeyNamespace | undefined,
  tick: () => void,
): KeyWatcher {
  const keyLog = new KeyLog(({ event, ...fields }) => log({ event, key, ...fields }), systemClock.wallMs);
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
      keyLog.stepped(effects, nowMs);
      return reporter?.stepped(state, effects, nowMs) ?? Infinity;
    },
    refused: (failure) => keyLog.refused(failure),
  };
}
