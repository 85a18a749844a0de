import type { Spread } from './statistics.ts';

/** What one round of one workload measured on one system. */
export interface Figures {
  cyclesPerSecond?: number;
  medianWaitMs?: number;
  p99WaitMs?: number;
  fairness?: number;
  messages?: number;
  cpuMicroseconds?: number;
  computations?: number;
  allAnsweredMs?: number;
  nextGrantMs?: number;
  firstAnswerMs?: number;
  memoryMiB?: number;
  callsPerSecond?: number;
  shareOfRate?: number;
  mostInWindow?: number;
  plainMs?: number;
  firstMs?: number;
  repeatMs?: number;
  /** The share of repeats during which the service committed anything. */
  writingRepeats?: number;
}

export type Metric = keyof Figures;

export interface WorkloadResult {
  name: string;
  title: string;
  /** Measured through the delay proxy; absent on plain loopback. */
  roundTripMs?: Spread;
  systems: Record<string, Partial<Record<Metric, Spread>>>;
}

/** What the real object did, for each cycle of a scenario. */
export interface Usage {
  rows: number;
  requests: number;
  socketMessages: number;
  awakeSeconds: number;
}

export interface Cost {
  alone: Usage;
  contended: Usage;
  overHttp: Usage;
  /** One client with `keepMs`, at ten cycles a second. */
  kept: Usage;
  rowsPerWaiter: number;
  hibernates: boolean;
}

export interface Results {
  date: string;
  hardware: string;
  versions: Record<string, string>;
  rounds: number;
  workloads: WorkloadResult[];
  cost?: Cost;
  /** Systems that could not be started, and rounds that failed, each with its cause. */
  skipped: string[];
  failures: string[];
}
