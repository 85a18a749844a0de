/** What a lease's signal asks of the lease. */
interface Deadline {
  /** Aborts the signal if the lease has run out. */
  check(): void;
  /** Makes sure that a timer will check in time. */
  watch(): void;
}

/**
 * Makes a signal check its lease whenever it is used. The lease's own timer is late after a pause, and in a Worker
 * it never fires once the request that took the lease has ended.
 */
export function checkOnUse(signal: AbortSignal, { check, watch }: Deadline): void {
  const native = Object.getPrototypeOf(signal);
  const checked = (name: string) => ({
    configurable: true,
    get() {
      if (name === 'addEventListener') watch();
      else check();
      return Reflect.get(native, name, signal);
    },
  });
  for (const name of ['aborted', 'reason', 'throwIfAborted', 'addEventListener']) {
    // Under a Worker's compatibility date before 2022-01-31, the signal has these as its own.
    if (!Object.hasOwn(signal, name)) Object.defineProperty(signal, name, checked(name));
  }
}
