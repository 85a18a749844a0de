import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';

interface ProcessRow {
  pid: number;
  parent: number;
  group: number;
  /** The process group that its terminal sends Ctrl-C to. */
  foregroundGroup: number;
  /** Whether it started with this variable in its environment. Always false where that cannot be seen. */
  hasVariable(name: string): boolean;
}

/** Empty if the process has just ended, or is another user's. */
function readProc(pid: string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'latin1');
  } catch {
    return '';
  }
}

function statFields(pid: string): string[] {
  const stat = readProc(pid, 'stat');
  // The name before the fields is in brackets, and may itself hold brackets and spaces.
  return stat.slice(stat.lastIndexOf(')') + 2).split(' ');
}

export function processesFromProc(): ProcessRow[] {
  const startOf = (fields: string[]): number => Number(fields[19]);
  const ownStart = startOf(statFields('self'));
  return readdirSync('/proc').flatMap((pid) => {
    if (!/^\d+$/.test(pid)) return [];
    const fields = statFields(pid);
    const [state, parent, group, , , foregroundGroup] = fields;
    // A process whose first thread has ended shows as a zombie while its other threads run on.
    if (!state || (state === 'Z' && fields[17] === '1')) return [];
    return {
      pid: Number(pid),
      parent: Number(parent),
      group: Number(group),
      foregroundGroup: Number(foregroundGroup),
      // What is older than this process cannot have inherited anything from it, and is left unread.
      hasVariable: (name) => startOf(fields) >= ownStart && readProc(pid, 'environ').includes(`${name}=`),
    };
  });
}

export function processesFromPs(): ProcessRow[] {
  const columns = ['stat', 'pid', 'ppid', 'pgid', 'tpgid'].flatMap((column) => ['-o', `${column}=`]);
  const lines = execFileSync('ps', ['-A', ...columns], { encoding: 'utf8' }).split('\n');
  return lines.flatMap((line) => {
    const [state, ...ids] = line.trim().split(/\s+/);
    const [pid = 0, parent = 0, group = 0, foregroundGroup = 0] = ids.map(Number);
    if (!state || state.startsWith('Z')) return [];
    return { pid, parent, group, foregroundGroup, hasVariable: () => false };
  });
}

/** The processes that still run. Linux is asked directly, since a small container has no `ps`. */
export function listProcesses(): ProcessRow[] {
  return existsSync('/proc/self/stat') ? processesFromProc() : processesFromPs();
}
