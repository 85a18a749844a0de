import { readFileSync } from 'node:fs';

/**
 * The fenced code blocks of a Markdown page, whose path is given from the repository's root.
 * `heading` is the nearest heading above a block, and `line` is that of its first line of code.
 * `file` is the name that a block gives itself in a first line such as `// locks.ts`, so that others can import it.
 */
export function docBlocks(page: string) {
  const lines = readFileSync(new URL(`../../${page}`, import.meta.url), 'utf8').split(/\r?\n/);
  const blocks: { language: string; heading: string; line: number; file?: string; code: string }[] = [];
  let heading = '';
  for (let at = 0; at < lines.length; at++) {
    const text = lines[at] as string;
    heading = /^#+ (.*)/.exec(text)?.[1] ?? heading;
    const [, indent = '', fence, language = ''] = /^( *)(`{3,})(\w*)/.exec(text) ?? [];
    if (!fence) continue;
    const end = lines.indexOf(indent + fence, at + 1);
    if (end < 0) throw new Error(`${page}:${at + 1}: this code block is never closed.`);
    const code = lines.slice(at + 1, end).map((line) => `${line.slice(indent.length)}\n`);
    const file = /^\/\/ ([\w.-]+\.ts)\n/.exec(code[0] ?? '')?.[1];
    blocks.push({ language, heading, line: at + 2, file, code: code.join('') });
    at = end;
  }
  return blocks;
}
