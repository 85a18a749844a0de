#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { messageOf } from '../src/protocol/lock-error.ts';
import { EXIT, exitCodeOf, UsageError } from './exit.ts';
import { withFlagNames } from './flags.ts';
import { quoted, say } from './terminal.ts';

/** What the file of each command exports. */
interface CommandModule {
  help: string;
  /** Gives the exit code. */
  main(args: string[]): Promise<number>;
}

// Loaded on demand, so that no command waits for another's imports.
const commands = new Map<string, [summary: string, load: () => Promise<CommandModule>]>([
  ['init', ['Write a project that deploys the lock service to Cloudflare', () => import('./init.ts')]],
  ['serve', ['Run the lock service on this machine', () => import('./serve.ts')]],
  ['run', ['Run a command under a lock', () => import('./run.ts')]],
  ['status', ['Show who holds a key and who waits', () => import('./status.ts')]],
  ['force-release', ['Free a stuck key', () => import('./force-release.ts')]],
  ['forget', ['Let work that succeeded once run again', () => import('./forget.ts')]],
  ['limit', ['Cap or pause a key', () => import('./limit.ts')]],
  ['token', ['Make a token for the keys with one prefix', () => import('./token.ts')]],
  ['poolcounter', ["Speak MediaWiki's PoolCounter protocol", () => import('./poolcounter.ts')]],
]);

const overview = `Usage: herdlock COMMAND [OPTIONS]

${[...commands].map(([name, [summary]]) => `  ${name.padEnd(15)}${summary}`).join('\n')}

"herdlock COMMAND --help" lists a command's options; "herdlock --version" prints the version.

Example:
  herdlock run nightly-backup -- ./backup.sh`;

const isHelp = (arg: string): boolean => arg === '--help' || arg === '-h';

function version(): string {
  return JSON.parse(readFileSync(new URL('../package.json', import.meta.url), 'utf8')).version;
}

async function dispatch([name, ...args]: string[]): Promise<number> {
  if (name === undefined) {
    console.error(overview);
    return EXIT.usage;
  }
  if (name === 'help' && args[0] !== undefined) return dispatch([args[0], '--help']);
  if (name === 'help' || isHelp(name) || name === '--version' || name === '-v') {
    console.log(name === 'help' || isHelp(name) ? overview : version());
    return 0;
  }
  const [, load] = commands.get(name) ?? [];
  if (!load) {
    throw new UsageError(`${quoted(name)} is not a command. Use one of: ${[...commands.keys()].join(', ')}.`);
  }
  const command = await load();
  // What follows "--" belongs to the user's own program.
  const ownArgs = args.includes('--') ? args.slice(0, args.indexOf('--')) : args;
  if (!ownArgs.some(isHelp)) return command.main(args);
  console.log(command.help);
  return 0;
}

// A reader that went away, as `head` does, must not crash a process that holds a lock.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

try {
  process.exitCode = await dispatch(process.argv.slice(2));
} catch (error) {
  say(messageOf(withFlagNames(error)));
  process.exitCode = exitCodeOf(error);
}
