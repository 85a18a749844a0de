import { appendFileSync, readFileSync } from 'node:fs';
import { now } from './clock.ts';
import type { FaultKind } from './schedule.ts';
import type { Claim, Job } from './workload.ts';

/** One value in the fenced store. `update` is the call that wrote it. */
export interface Cell {
  value: number;
  update: string | null;
}

/** `client` names one process: a replacement for a killed client has a new name. `call` is unique in a run. */
export type Event =
  // From a client.
  | {
      type: 'asked';
      client: string;
      seat: number;
      call: string;
      job: Job;
      claims: Claim[];
      waitMs: number;
      ttlMs: number;
      graceMs?: number;
      keepMs?: number;
    }
  /** The key has told a visitor its place in the queue. */
  | { type: 'queued'; call: string }
  | { type: 'granted'; call: string; fences: Record<string, number>; attempt?: number }
  /** A look at `lease.signal`. What it found was true at `at`, even if the process was paused while it looked. */
  | { type: 'looked'; call: string; aborted: boolean }
  | { type: 'worked'; call: string }
  /** `outcome` is `ok`, `threw` as planned, a LockError's code, or another error's text. `result` names the run that made it. */
  | { type: 'ended'; call: string; outcome: string; message?: string; result?: string }
  /** The process did not run from `since` until now, because it was paused or the machine was busy. */
  | { type: 'stalled'; client: string; since: number }
  /** The client gave up on the service: it marked it down, or a call left it while it was believed up. */
  | { type: 'left'; client: string; seat: number }
  // From the store. `replaces` names, for each key, the update that the writer had read.
  | { type: 'stored'; call: string; replaces: Record<string, string | null> }
  | { type: 'refused'; call: string; op: 'read' | 'write' }
  // From the run itself.
  | { type: 'started'; name: string; pid: number }
  | { type: 'exited'; client: string; status: number | string; killed: boolean; stderr: string }
  | { type: 'fault'; kind: FaultKind; target: string }
  | { type: 'healed'; kind: FaultKind; target: string }
  /** The service, or the process that runs the proxies, took from `since` until now to answer a direct request. */
  | { type: 'slow'; since: number }
  | { type: 'stuck'; waitingFor: string }
  | { type: 'calm'; clients: string[] }
  /** `successes` has the value that each key of a `once` holds, if it holds one. */
  | { type: 'settled'; cells: Record<string, Cell>; busyKeys: string[]; successes: Record<string, string> };

export type Entry = Event & { at: number };
export type EntryOf<T extends Event['type']> = Extract<Entry, { type: T }>;
export type Finding = [message: string, ...lines: (Entry | undefined)[]];
export type Recorder = (event: Event, at?: number) => void;

/** Each line is one append, so processes can share the file, and SIGKILL takes back nothing. */
export function recorder(file: string): Recorder {
  // A write that SIGKILL cuts short must not spoil the next line, so each starts with a line break too.
  return (event, at = now()) => appendFileSync(file, `\n${JSON.stringify({ at, ...event })};\n`);
}

export function readHistory(file: string): Entry[] {
  const whole = readFileSync(file, 'utf8')
    .split('\n')
    .filter((line) => line.endsWith('};'));
  return whole.map((line): Entry => JSON.parse(line.slice(0, -1))).sort((a, b) => a.at - b.at);
}

export function only<T extends Event['type']>(history: Entry[], type: T) {
  return history.filter((entry): entry is EntryOf<T> => entry.type === type);
}
