import { readFileSync } from 'node:fs';
import { parseEnv } from 'node:util';
import { UsageError } from './exit.ts';
import { quoted } from './terminal.ts';

/** The text of a file, in the encodings that Notepad and PowerShell save too. */
function decode(bytes: Buffer): string {
  const mark = bytes.toString('hex', 0, 2);
  const encoding = mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8';
  return new TextDecoder(encoding).decode(bytes);
}

/** A file that holds the token alone, or that sets HERDLOCK_TOKEN as `.dev.vars` and `.env` do. */
export function readTokenFile(path: string): string {
  let text: string;
  try {
    text = decode(readFileSync(path));
  } catch (error) {
    throw new UsageError(`Cannot read the token file ${quoted(path)}: ${(error as Error).message}.`);
  }
  // `parseEnv` drops a carriage return, and so would join the lines that end in one alone.
  const token = (parseEnv(text.replace(/\r\n?/g, '\n')).HERDLOCK_TOKEN ?? text).trim();
  if (token === '') throw new UsageError(`The token file ${quoted(path)} is empty.`);
  if (/[\p{Cc}\uFFFD]/u.test(token)) {
    throw new UsageError(`The token file ${quoted(path)} must hold one line of text: the token.`);
  }
  return token;
}

/** The token of `--token-file`, else of HERDLOCK_TOKEN. It may be several, separated by commas. */
export function readToken(tokenFile: string | undefined): string | undefined {
  return tokenFile === undefined ? process.env.HERDLOCK_TOKEN?.trim() || undefined : readTokenFile(tokenFile);
}
