import { type ParseArgsConfig, parseArgs } from 'node:util';
import { LockError } from '../src/protocol/lock-error.ts';
import { UsageError } from './exit.ts';
import { quoted } from './terminal.ts';

type Flags = NonNullable<ParseArgsConfig['options']>;
type Parsed<F extends Flags> = ReturnType<typeof parseArgs<{ options: F; allowPositionals: true }>>;

/** `parseArgs`, with errors of one line that name the flag. */
export function readFlags<const F extends Flags>(args: string[], options: F, maxPositionals = 0): Parsed<F> {
  const { values, positionals, tokens } = parseArgs({ args, options, strict: false, tokens: true });
  for (const token of tokens as ReturnType<typeof parseArgs>['tokens'] & {}) {
    if (token.kind !== 'option') continue;
    const { name, rawName, value, inlineValue } = token;
    if (!Object.hasOwn(options, name)) {
      const known = Object.keys(options).map((each) => `--${each}`);
      const advice = known.length > 0 ? `The options are ${known.join(', ')}.` : 'This command has none.';
      throw new UsageError(`Unknown option ${rawName}. ${advice}`);
    }
    if (options[name]?.type === 'boolean') {
      if (value !== undefined) throw new UsageError(`${rawName} takes no value.`);
    } else if (value === undefined || (!inlineValue && value.startsWith('--'))) {
      throw new UsageError(`${rawName} needs a value.`);
    }
  }
  if (positionals.length > maxPositionals) {
    throw new UsageError(`Unexpected argument ${quoted(positionals[maxPositionals])}. See --help.`);
  }
  return { values, positionals } as Parsed<F>;
}

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION_PART = /(\d+(?:\.\d+)?|\.\d+) ?(ms|s|m|h|d) ?/g;

/** Milliseconds from `500ms`, `1.5s` or `1h30m`. A bare number other than 0 could mean either unit. */
export function readDuration(flag: string, text: string): number;
export function readDuration(flag: string, text: string | undefined): number | undefined;
export function readDuration(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const tidy = text.trim().toLowerCase();
  if (tidy === '0') return 0;
  if (tidy === '' || tidy.replace(DURATION_PART, '') !== '') {
    throw new UsageError(`${flag} takes a duration such as 500ms, 30s, 5m, 2h or 7d, not ${quoted(text)}.`);
  }
  let totalMs = 0;
  for (const [, amount, unit = ''] of tidy.matchAll(DURATION_PART)) {
    totalMs += Number(amount) * (UNIT_MS[unit] ?? 0);
  }
  // 1.1 × 1000 is a hair over 1,100, which must not round up.
  return Math.ceil(Number(totalMs.toPrecision(15)));
}

export function readWholeNumber(flag: string, text: string, max?: number): number;
export function readWholeNumber(flag: string, text: string | undefined): number | undefined;
export function readWholeNumber(flag: string, text: string | undefined, max?: number): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d+$/.test(text.trim()) && Number(text) <= (max ?? Number.MAX_SAFE_INTEGER)) return Number(text);
  throw new UsageError(`${flag} takes a whole number${max ? ` from 0 to ${max}` : ''}, not ${quoted(text)}.`);
}

/** 0 asks for any free port. */
export function readPort(text: string): number {
  return readWholeNumber('--port', text, 65_535);
}

const FLAG_OF_OPTION: Record<string, string> = {
  waitMs: '--wait',
  ttlMs: '--ttl',
  minHoldMs: '--min-hold',
  retainMs: '--retain',
  forMs: '--for',
};

/** The SDK's errors name its options. Quoted text is the user's, and stays as it is. */
export function withFlagNames<E>(error: E): E | LockError {
  if (!(error instanceof LockError)) return error;
  const message = error.message.replace(
    /"(?:[^"\\]|\\.)*"|\b\w+Ms\b/g,
    (match) => FLAG_OF_OPTION[match] ?? match,
  );
  return new LockError(error.code, message);
}

export function readKey([key]: string[]): string {
  if (key === undefined) throw new UsageError('Give the KEY of the lock. See --help.');
  return key;
}
