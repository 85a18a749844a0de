// Reads what each file imports. Biome's import rules cannot stand in for this: they match the text of a
// specifier, and they follow neither "#platform" nor a type written as import('./file.ts').Name.
import { posix } from 'node:path';
import { parseAst } from 'vitest/node';

export interface Module {
  /** The files of this project that it imports, for values or for types, statically or not. */
  imports: string[];
  onlyReExports: boolean;
}

interface Manifest {
  name: string;
  imports: Record<string, unknown>;
}

/** Paths are relative to the project's root, both in `sources` and in the result. */
export function readModules(sources: Map<string, string>, manifest: Manifest): Map<string, Module> {
  function resolve(specifier: string, importer: string): string[] {
    if (specifier.startsWith('.')) {
      const path = posix.join(posix.dirname(importer), specifier);
      const spellings = [path, path.replace(/\.js$/, '.ts'), `${path}.ts`, posix.join(path, 'index.ts')];
      return [spellings.find((file) => sources.has(file)) ?? path];
    }
    if (specifier.startsWith('#')) {
      // Every runtime's source file counts, whichever one the runtime of this test would pick.
      const files = targetsOf(manifest.imports[specifier]).filter((file) => sources.has(file));
      if (files.length === 0)
        throw new Error(`${importer} imports ${specifier}, for which package.json names no source file.`);
      return files;
    }
    // The package's own name leads to its build. Any other name is a dependency.
    return specifier.split('/')[0] === manifest.name ? ['dist/'] : [];
  }

  return new Map(
    [...sources].map(([file, source]) => {
      const { body } = parseAst(source, { lang: file.endsWith('.d.ts') ? 'dts' : 'ts' }, file);
      const imports = new Set(specifiersIn(body).flatMap((specifier) => resolve(specifier, file)));
      const onlyReExports = body.every((node) => node.type.startsWith('Export') && node.source);
      return [file, { imports: [...imports], onlyReExports }];
    }),
  );
}

/** In the syntax tree, every form of import and re-export holds its specifier as `source`. */
function specifiersIn(node): string[] {
  if (typeof node !== 'object' || node === null) return [];
  const own = typeof node.source?.value === 'string' ? [node.source.value] : [];
  return [...own, ...Object.values(node).flatMap(specifiersIn)];
}

/** Returns the paths in an entry of package.json's "imports", under all of its conditions. */
function targetsOf(entry): string[] {
  return typeof entry === 'string' ? [posix.normalize(entry)] : Object.values(entry ?? {}).flatMap(targetsOf);
}
