// How a client reaches a server that the benchmark has started.
export interface Address {
  host: string;
  port: number;
}

export const urlOf = ({ host, port }: Address): string => `http://${host}:${port}`;

export const TOKEN = process.env.HERDLOCK_BENCH_TOKEN ?? crypto.randomUUID();
// The contenders' processes inherit it.
process.env.HERDLOCK_BENCH_TOKEN = TOKEN;
