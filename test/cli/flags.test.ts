import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readDuration, readPort, readWholeNumber } from '../../cli/flags.ts';
import { readTokenFile } from '../../cli/read-token.ts';
import { quoted } from '../../cli/terminal.ts';
import { printable } from '../../src/protocol/text.ts';
import { scratchFolder } from './herdlock.ts';

test.each([
  ['0', 0],
  ['500ms', 500],
  ['1.1s', 1100],
  ['0.5ms', 1],
  [' 30 S ', 30_000],
  ['5m', 300_000],
  ['1h30m', 5_400_000],
  ['7d', 604_800_000],
])('the duration %j is %d ms', (text, ms) => {
  expect(readDuration('--wait', text)).toBe(ms);
});

test.each(['', '30', '-5s', '1,5s', '5x', 's', '1e3s', '5m3'])(
  'the duration %j is refused by name',
  (text) => {
    expect(() => readDuration('--wait', text)).toThrow('--wait takes a duration');
  },
);

test.each(['', '-1', '1.5', '0x10', '1e3', '9007199254740993'])('%j is not a whole number', (text) => {
  expect(() => readWholeNumber('--fence', text)).toThrow('--fence takes a whole number');
});

test('ports run from 0 to 65535', () => {
  expect(['0', '65535'].map(readPort)).toEqual([0, 65_535]);
  expect(() => readPort('65536')).toThrow('from 0 to 65535');
});

test('what a terminal would obey is spelled out, and other text is left alone', () => {
  const hostile = '\u001b[2J\r\n\u007f\u009b\u202e\u2066\u200f\u061c\u2028\ud800';
  expect(printable(hostile)).toMatch(/^[ -~]+$/);
  expect(JSON.parse(quoted({ hostile }))).toEqual({ hostile });
  expect(printable('größe 鍵 👩‍💻')).toBe('größe 鍵 👩‍💻');
});

function fileOf(content) {
  const path = join(scratchFolder(), 'token');
  writeFileSync(path, content);
  return path;
}

test.each([
  ['with a final newline', 's3cr=t\n'],
  ['by Notepad', '\ufeffs3cr=t\r\n\r\n'],
  ['by PowerShell', Buffer.from('\ufeffs3cr=t\r\n', 'utf16le')],
  ['as big-endian UTF-16', Buffer.from('\ufeffs3cr=t\r\n', 'utf16le').swap16()],
  ['as a .env file', '# locks\r\nOTHER=1\r\nHERDLOCK_TOKEN="s3cr=t"\r\n'],
  ['as a .env file with bare CRs', 'HERDLOCK_TOKEN=s3cr=t\rOTHER=1\r'],
  ['as a .env file with bare CRs and a comment', '# locks\rOTHER=1\rHERDLOCK_TOKEN=s3cr=t\r'],
])('a token file saved %s gives the token', (_how, content) => {
  expect(readTokenFile(fileOf(content))).toBe('s3cr=t');
});

test('a token file that is empty or holds several lines is refused without showing them', () => {
  expect(() => readTokenFile(fileOf(' \n'))).toThrow('is empty');
  expect(() => readTokenFile(fileOf('s3cret\nmore\n'))).toThrow(/^(?!.*s3cret).*one line/s);
});
