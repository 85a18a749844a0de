/** One JSON object to a line. Callers pass no id and no token. */
export function log(line: Record<string, unknown>): void {
  console.log(JSON.stringify(line));
}
