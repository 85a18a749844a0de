// The rules of the layout. Each returns one sentence for each violation that it finds.
import type { Module } from './modules.ts';

type Modules = Map<string, Module>;

const ENTRY_POINTS = 'sdk/*.ts';
/** Each folder in here is an optional feature, or a host of the server. None imports its neighbours. */
const GROUPS = ['sdk/extras/', 'src/hosts/'];
const SERVICE = ['src/hosts/', 'src/server/'];

/** A part imports only from itself and from those below it, except that sdk/ never imports the service. */
const ORDER = [
  'cli/',
  ENTRY_POINTS,
  'sdk/extras/',
  'sdk/client/',
  'sdk/layers/',
  'sdk/backends/',
  'sdk/platform/',
  ...SERVICE,
  'src/leasing/',
  'src/core/',
  'src/protocol/',
];

interface Part {
  name: string;
  level: number;
}

function partOf(file: string): Part | undefined {
  const folder = /^sdk\/[^/]+$/.test(file) ? ENTRY_POINTS : ORDER.find((name) => file.startsWith(name));
  if (!folder) return undefined;
  const name = GROUPS.includes(folder) ? file.split('/').slice(0, 3).join('/') : folder;
  return { name, level: ORDER.indexOf(folder) };
}

function mayImport(from: Part, to: Part | undefined): boolean {
  if (!to || (from.name.startsWith('sdk/') && SERVICE.includes(ORDER[to.level] as string))) return false;
  return to.name === from.name || to.level > from.level;
}

/** Tests, examples and the benchmark have no place in the order, and may import anything. */
export function importsAgainstTheOrder(modules: Modules): string[] {
  return [...modules].flatMap(([file, { imports }]) => {
    const part = partOf(file);
    if (!part) return /^(src|sdk)\//.test(file) ? [`${file} is in no folder that the order names.`] : [];
    return imports
      .filter((imported) => !mayImport(part, partOf(imported)))
      .map((imported) => `${file} must not import ${imported}.`);
  });
}

export function entryPointsWithCode(modules: Modules): string[] {
  return [...modules]
    .filter(([file, { onlyReExports }]) => partOf(file)?.name === ENTRY_POINTS && !onlyReExports)
    .map(([file]) => `${file} must hold nothing but re-exports.`);
}

/** A depth-first search has found a cycle when it comes to a file that is already on its path. */
export function importCycles(modules: Modules): string[] {
  const visited = new Set<string>();
  function visit(file: string, path: string[]): string[] {
    if (path.includes(file)) return [`${[...path.slice(path.indexOf(file)), file].join(' → ')} is a cycle.`];
    if (visited.has(file)) return [];
    visited.add(file);
    return modules.get(file)?.imports.flatMap((imported) => visit(imported, [...path, file])) ?? [];
  }
  return [...modules.keys()].flatMap((file) => visit(file, []));
}
