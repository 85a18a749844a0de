import type { Figures } from '../results.ts';
import type { Client, ClientOptions, Endpoint } from '../systems/system.ts';

/** What a workload is handed for one round on one system. */
export interface Round {
  system: string;
  endpoint: Endpoint;
  /** A key that no other round uses. */
  key: string;
  seconds: number;
  /** Returns a separate client, which is closed after the round. */
  connect(options?: ClientOptions): Promise<Client>;
  /** How many messages the delay proxy has passed so far; absent on plain loopback. */
  messages?: () => Promise<number>;
}

export interface Workload {
  name: string;
  title: string;
  systems: readonly string[];
  /** The round trip that the delay proxy adds. */
  delayMs?: number;
  /** The length of a round, for a workload that runs for a time. */
  seconds?: number;
  /** No table, chart or target in the docs comes from it, so `--write` leaves it out. */
  unpublished?: boolean;
  run(round: Round): Promise<Figures>;
}

/** The shortest accept queue is poolcounterd's, of 20. A connection beyond it stalls or is reset. */
const AT_ONCE = 16;

/** Sets up many things a few at a time, so that no server's accept queue overflows. */
export async function inBatches<T>(count: number, make: (index: number) => Promise<T>): Promise<T[]> {
  const made: T[] = [];
  while (made.length < count) {
    const length = Math.min(AT_ONCE, count - made.length);
    made.push(...(await Promise.all(Array.from({ length }, (_, index) => make(made.length + index)))));
  }
  return made;
}
