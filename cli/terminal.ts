// C0 and C1 controls drive the terminal; the rest reorder or break the line, and so can forge one.
const UNSAFE = /[\p{Cc}\p{Cs}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

/** Spells out whatever a terminal would obey. The escapes are JSON's, so JSON text keeps its meaning. */
export function printable(text: string): string {
  return text.replace(UNSAFE, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** A value as one line of JSON that is safe to print. */
export function quoted(value: unknown): string {
  return printable(JSON.stringify(value));
}

/** One line for the person at the terminal. It goes to stderr: stdout is for results. */
export function say(message: string): void {
  console.error(`herdlock: ${printable(message)}`);
}
