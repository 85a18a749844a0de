import { printable } from '../src/protocol/text.ts';

/** A value as one line of JSON that is safe to print. */
export function quoted(value: unknown): string {
  return printable(JSON.stringify(value));
}

/** The text as one word of a POSIX shell. */
export function shellWord(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** One line for the person at the terminal. It goes to stderr: stdout is for results. */
export function say(message: string): void {
  console.error(`herdlock: ${printable(message)}`);
}
