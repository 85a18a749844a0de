import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { StoredKey } from './stored-key.ts';

const OPS = { me: 'acquire-for-me', any: 'acquire-for-any' };

function commandOf(text) {
  const [name, verb, ...options] = text.split(' ');
  if (!verb) return { type: 'tick' };
  if (verb === 'close') return { type: 'socket-closed', socket: name };
  const fields = options.map((option) => option.split('=')).map(([field, json]) => [field, JSON.parse(json)]);
  const request = { op: OPS[verb] ?? verb, id: name, ...Object.fromEntries(fields) };
  return { type: 'request', from: { socket: name, ref: 0 }, request };
}

/** Plays the commands of a script and writes its lines afresh. Fences are numbered as they rise. */
function play(lines) {
  const key = new StoredKey();
  const fences = [0];
  let nowMs = 1_800_000_000_000;
  return lines.map((line) => {
    const [text] = line.split(' ->');
    if (text.startsWith('+')) nowMs += Number(text.slice(1));
    const { sends } = key.step(commandOf(text), { nowMs, isLive: () => true });
    const said = sends.map(({ socket, message: { status, fence, validForMs, position, reason, value } }) => {
      if (fence > fences.at(-1)) fences.push(fence);
      const detail = fence
        ? `#${fences.indexOf(fence)} for ${validForMs}`
        : (position ?? reason ?? value ?? '');
      return `${socket} ${status} ${detail}`.trim();
    });
    return `${text} -> ${said.join(', ')}`.trim();
  });
}

const scripts = readFileSync(new URL('scenarios.txt', import.meta.url), 'utf8').split(/^= /m);
for (const script of scripts.slice(1)) {
  const [title, ...lines] = script.trim().split(/\r?\n/);
  test(title, () => expect(play(lines)).toEqual(lines));
}
