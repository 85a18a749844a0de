// The rules of the layout. Each returns one sentence for each violation that it finds.
import type { Module } from './modules.ts';

type Modules = Map<string, Module>;

const ENTRY_POINTS = 'sdk/*.ts';
/** Each folder of sdk/ that ORDER does not name is an optional feature. No feature imports another. */
const FEATURES = 'sdk/*/';
const SERVICE = 'src/service/';

/** A part imports only from itself and from those below it, except that sdk/ never imports the service. */
const ORDER = [
  'cli/',
  ENTRY_POINTS,
  FEATURES,
  'sdk/client/',
  'sdk/layers/',
  'sdk/backends/',
  'sdk/platform/',
  SERVICE,
  'src/leasing/',
  'src/core/',
  'src/protocol/',
];

interface Part {
  name: string;
  level: number;
}

function partOf(file: string): Part | undefined {
  const folder = ORDER.find((name) => file.startsWith(name));
  if (folder) return { name: folder, level: ORDER.indexOf(folder) };
  const feature = file.match(/^sdk\/[^/]+\//)?.[0];
  if (feature) return { name: feature, level: ORDER.indexOf(FEATURES) };
  if (file.startsWith('sdk/')) return { name: ENTRY_POINTS, level: ORDER.indexOf(ENTRY_POINTS) };
}

function mayImport(from: Part, to: Part | undefined): boolean {
  if (!to || (from.name.startsWith('sdk/') && to.name === SERVICE)) return false;
  return to.name === from.name || to.level > from.level;
}

/** Tests, examples and the benchmark have no place in the order, and may import anything. */
export function importsAgainstTheOrder(modules: Modules): string[] {
  return [...modules].flatMap(([file, { imports }]) => {
    const part = partOf(file);
    if (!part) return file.startsWith('src/') ? [`${file} is in no folder that the order names.`] : [];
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
