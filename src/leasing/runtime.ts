import { type Clock, within } from './clock.ts';

/** The clock, randomness and the process's lifetime. They are passed in, so that a simulation can supply its own. */
export interface Runtime {
  clock: Clock;
  randomBytes(length: number): Uint8Array;
  /** Keeps the process, or a Worker's request, alive until `work` settles. */
  keepAlive(work: Promise<unknown>): void;
  /** Whether calls may share a promise, a socket or a timer. A Worker's requests must not. */
  sharesIo?: boolean;
}

export function systemRandomBytes(length: number): Uint8Array {
  return crypto.getRandomValues(new Uint8Array(length));
}

const ID_LENGTH = 24;
const ID_LETTERS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_';

/** Returns 144 random bits, in base64url. */
export function newId({ randomBytes }: Pick<Runtime, 'randomBytes'>): string {
  const codes: number[] = [];
  for (const byte of randomBytes(ID_LENGTH)) codes.push(ID_LETTERS.charCodeAt(byte % 64));
  return String.fromCharCode(...codes);
}

/** Doubles from `firstMs` up to `mostMs`, less up to half at random, so that clients spread out. */
export function backOffMs(runtime: Runtime, attempt: number, firstMs: number, mostMs: number): number {
  return Math.min(mostMs, firstMs * 2 ** attempt) * (1 - (runtime.randomBytes(1)[0] as number) / 512);
}

/** How long a call whose time is up may still wait for the service's reply. */
export const FINAL_REPLY_MS = 250;

/**
 * Waits for a clean-up, so that the caller finds the key free afterwards. It does not wait long, because a
 * silent network must not hold up an abort. The clean-up goes on regardless.
 */
export async function waitBriefly(runtime: Runtime, cleanUp: Promise<unknown>): Promise<void> {
  runtime.keepAlive(cleanUp);
  await within(runtime.clock, FINAL_REPLY_MS, cleanUp);
}
