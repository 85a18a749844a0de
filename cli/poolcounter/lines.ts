/** Counting the newline. */
const MAX_LINE_BYTES = 1024;

/** Cuts a stream into lines, however it was cut into packets. It keeps one character for each byte. */
export class Lines {
  #unread = '';

  push(bytes: Buffer): void {
    this.#unread += bytes.toString('latin1');
  }

  /** The next whole line. An overlong one comes out empty, so that no part of it passes for a command. */
  shift(): string | undefined {
    const end = this.#unread.indexOf('\n');
    if (end < 0) {
      // This much is enough to know later that the line was too long.
      this.#unread = this.#unread.slice(0, MAX_LINE_BYTES);
      return undefined;
    }
    const line = end < MAX_LINE_BYTES ? this.#unread.slice(0, end) : '';
    this.#unread = this.#unread.slice(end + 1);
    return line.endsWith('\r') ? line.slice(0, -1) : line;
  }
}
