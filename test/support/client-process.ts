import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { createInterface } from 'node:readline';

const SDK = new URL('../../sdk/', import.meta.url).href;

const running = new Set<() => void>();
process.on('exit', () => {
  for (const killNow of running) killNow();
});

// Standard input is read only while the script waits for a word, so that it never keeps the process alive.
const prelude = (input: unknown) => `
  import * as herdlock from '${SDK}index.ts';
  const { createLocks, edge, memory } = herdlock;
  const importSdk = (file) => import('${SDK}' + file);
  const input = ${JSON.stringify(input ?? null)};
  const say = (word, detail) => console.log(JSON.stringify({ word, detail }));
  const told = () => new Promise((resolve) => {
    process.stdin.ref().once('data', () => resolve(void process.stdin.unref()));
  });
`;

/**
 * Runs `script`, the text of a module, in a real Node process, against the SDK's source.
 *
 * The script sees `herdlock` (the main entry point), `createLocks`, `edge`, `memory`, `importSdk(file)`,
 * `input`, `say(word, detail?)` and `told()`, which resolves at the test's next `tell()`.
 *
 * `heard(word)` gives the detail of the first such word, and rejects if the process ends without it.
 * `said(word)` lists the details so far. `exited` gives the exit code, or the signal's name.
 */
export function clientProcess(script: string, input?: unknown, env: NodeJS.ProcessEnv = {}) {
  const flags = [
    '--conditions=herdlock-source',
    '--disable-warning=ExperimentalWarning',
    '--input-type=module',
  ];
  const child = spawn(process.execPath, [...flags, '--eval', prelude(input) + script], {
    env: { ...process.env, ...env },
  });
  const killNow = () => child.kill('SIGKILL');
  running.add(killNow);
  child.stdin.on('error', () => {});

  const words: { word: string; detail: unknown }[] = [];
  const news = new EventEmitter().setMaxListeners(0);
  let stderr = '';
  child.stderr.setEncoding('utf8').on('data', (text) => {
    stderr += text;
  });
  createInterface({ input: child.stdout }).on('line', (line) => {
    words.push(JSON.parse(line));
    news.emit('change');
  });
  const exited = once(child, 'close').then(([code, signal]) => {
    running.delete(killNow);
    news.emit('change');
    return (code ?? signal) as number | NodeJS.Signals;
  });

  const said = (word: string) => words.filter((entry) => entry.word === word).map((entry) => entry.detail);

  async function heard(word: string) {
    while (said(word).length === 0) {
      if (!running.has(killNow)) throw new Error(`Exited with ${await exited} before "${word}": ${stderr}`);
      await once(news, 'change');
    }
    return said(word)[0];
  }

  async function kill(signal: NodeJS.Signals = 'SIGKILL') {
    child.kill(signal);
    if (signal !== 'SIGSTOP' && signal !== 'SIGCONT') await exited;
  }

  const tell = () => void child.stdin.write('\n');
  return { pid: child.pid as number, said, heard, tell, kill, exited, stderr: () => stderr };
}
