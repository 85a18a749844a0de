import { printable } from '../protocol/text.ts';

type Line = Record<string, unknown>;

const LINES_PER_SECOND = 20;

/** One JSON object to a line, with the time, and safe to show on a terminal. Callers pass no id and no token. */
export function log(line: Line, print = console.log): void {
  print(printable(JSON.stringify({ time: new Date(), ...line })));
}

/** For events that callers can cause at will. The first line after a flood counts those that were left out. */
export function rationed(write: (line: Line) => void, nowMs: () => number): (line: Line) => void {
  let second = 0;
  let written = 0;
  let skipped = 0;
  return (line) => {
    const thisSecond = Math.floor(nowMs() / 1000);
    if (thisSecond !== second) written = 0;
    second = thisSecond;
    if (written++ >= LINES_PER_SECOND) skipped++;
    else {
      write(skipped > 0 ? { ...line, skipped } : line);
      skipped = 0;
    }
  };
}
