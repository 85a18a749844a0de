/** Edge runtimes have a `process.env` without being Node, and browsers have no `process` at all. */
export function processEnv(name: string): string | undefined {
  return (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env?.[name];
}
