// Everything here follows from package.json, so a new entry point is tested with no change to the tests.
import { isBuiltin } from 'node:module';
import { join } from 'node:path';
import { Rolldown } from 'tsdown';
import manifest from '../../package.json' with { type: 'json' };
import { ROOT } from './tools.ts';

export const PEERS = Object.keys(manifest.peerDependencies);
export const peerOf = (specifier: string) => PEERS.find((name) => `${specifier}/`.startsWith(`${name}/`));

/** Returns the peers and the modules of Node that a browser's bundle of this file would need. */
async function importsOf(file: string) {
  const imports: string[] = [];
  function external(specifier: string) {
    const isForeign = isBuiltin(specifier) || Boolean(peerOf(specifier));
    if (isForeign) imports.push(specifier);
    return isForeign;
  }
  const input = join(ROOT, file);
  await Rolldown.build({ input, platform: 'browser', external, write: false });
  return imports;
}

/** Every entry point but `herdlock/worker`, which only workerd can load. */
export const entryPoints = await Promise.all(
  Object.entries(manifest.exports)
    .filter(([path]) => !['./worker', './package.json'].includes(path))
    .map(async ([path, target]) => {
      const imports = (await Promise.all([target.default, target.require].map(importsOf))).flat();
      const name = `herdlock${path.slice(1)}`;
      return { name, needsNode: imports.some(isBuiltin), needsPeer: imports.some(peerOf) };
    }),
);

const namesOf = (entries) => entries.map(({ name }) => name);
export const ALL = namesOf(entryPoints);
/** Those that load with no optional peer installed. */
export const STANDALONE = namesOf(entryPoints.filter(({ needsPeer }) => !needsPeer));
/** Those that also need none of Node's modules. */
export const PORTABLE = namesOf(entryPoints.filter(({ needsPeer, needsNode }) => !needsPeer && !needsNode));

/** Returns code that loads each entry point, and gathers them by name in `entries`. */
export function loading(by: 'import' | 'require', names = STANDALONE) {
  const lines = names.map((name, at) =>
    by === 'import' ? `import * as entry${at} from '${name}';` : `const entry${at} = require('${name}');`,
  );
  return `${lines.join('\n')}\nconst entries = { ${names.map((name, at) => `'${name}': entry${at}`)} };\n`;
}
