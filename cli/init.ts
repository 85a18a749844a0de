import { lstatSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { messageOf } from '../src/protocol/lock-error.ts';
import { printable } from '../src/protocol/text.ts';
import { UsageError } from './exit.ts';
import { readFlags } from './flags.ts';
import { type ProjectFile, projectFiles, WRANGLER_NODE } from './init/project.ts';
import { quoted, shellWord } from './terminal.ts';

export const help = `Usage: herdlock init [DIR]

Writes a project that deploys the lock service to your Cloudflare account, and
prints the commands that do so. DIR is made if it is missing; the default is
the current folder. If one of the files is there already, nothing is written.

Example:
  herdlock init locks`;

/** Writes every file or none. */
function writeAll(folder: string, files: ProjectFile[]): void {
  const taken = files.filter(({ name }) => lstatSync(join(folder, name), { throwIfNoEntry: false }));
  if (taken.length > 0) {
    const names = taken.map(({ name }) => name).join(', ');
    throw new Error(`it has ${names} already. Name a new folder: herdlock init DIR`);
  }
  mkdirSync(folder, { recursive: true });
  const written: string[] = [];
  try {
    for (const { name, text, mode } of files) {
      writeFileSync(join(folder, name), text, { flag: 'wx', mode });
      written.push(name);
    }
  } catch (error) {
    for (const name of written) rmSync(join(folder, name));
    throw error;
  }
}

/** The command that enters the folder, safe to paste into a shell. */
function cdCommand(folder: string): string {
  const path = folder.startsWith('-') ? `./${folder}` : folder;
  if (/^[\w./-]+$/.test(path)) return `cd ${path}`;
  return printable(process.platform === 'win32' ? `cd "${path}"` : `cd ${shellWord(path)}`);
}

export async function main(args: string[]): Promise<number> {
  const [folder = '.'] = readFlags(args, {}, 1).positionals;
  if (folder.trim() === '') throw new UsageError('DIR is empty. Name a folder, or leave it out.');
  const files = projectFiles();
  try {
    writeAll(folder, files);
  } catch (error) {
    throw new UsageError(`Cannot write the project in ${quoted(resolve(folder))}: ${messageOf(error)}`);
  }
  const enter = resolve(folder) === process.cwd() ? '' : `\n  ${cdCommand(folder)}`;
  console.log(`Wrote ${files.map(({ name }) => name).join(', ')}.

Deploy it with Node ${WRANGLER_NODE} or later, which wrangler needs (this is ${process.versions.node}):
${enter}
  npm install
  npm run deploy
  npm run secret

"deploy" logs you in to Cloudflare and prints the service's address. "secret"
asks for its secret: paste the one in .dev.vars. Give those two to your
application, as HERDLOCK_URL and HERDLOCK_TOKEN.

To try the service on this machine first: npm run dev`);
  return 0;
}
