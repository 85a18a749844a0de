/** From sysexits.h, which keeps them clear of the small codes that most programs use. */
export const EXIT = { usage: 64, unavailable: 69, lost: 70, busy: 75 } as const;

/** A failure whose message is all that the user needs. */
export class CommandError extends Error {
  readonly exitCode: number;

  constructor(message: string, exitCode: number) {
    super(message);
    this.exitCode = exitCode;
  }
}

/** A mistake on the command line. */
export class UsageError extends CommandError {
  constructor(message: string) {
    super(message, EXIT.usage);
  }
}

const byLockErrorCode = new Map<unknown, number>([
  ['invalid', EXIT.usage],
  ['mismatch', EXIT.usage],
  ['timeout', EXIT.busy],
  ['lease_lost', EXIT.lost],
  ['unauthorized', EXIT.usage],
  ['forbidden', EXIT.usage],
]);

export function exitCodeOf(error: unknown): number {
  if (error instanceof CommandError) return error.exitCode;
  return byLockErrorCode.get((error as { code?: unknown } | null)?.code) ?? EXIT.unavailable;
}
