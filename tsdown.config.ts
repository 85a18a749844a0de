import { readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { dirname, join, relative } from 'node:path';
import { defineConfig, type Rolldown, type UserConfig } from 'tsdown';
import manifest from './package.json' with { type: 'json' };

type Target = Record<string, string>;

/** Returns the modules that package.json names, as tsdown's entries. `herdlock/NAME` is built from sdk/NAME.ts. */
function entriesFor(condition: 'default' | 'require'): Record<string, string> {
  const exported = Object.values(manifest.exports).filter((target) => typeof target !== 'string');
  const imported = Object.values(manifest.imports).flatMap((byRuntime) => Object.values(byRuntime));
  return Object.fromEntries(
    ([...exported, ...imported] as Target[]).flatMap((target) => {
      const name = target[condition]?.replace(/^\.\/dist\/|\.c?js$/g, '');
      return name ? [[name, target['herdlock-source'] ?? `sdk/${name}.ts`]] : [];
    }),
  );
}

/** Bundles the board's page as it is written. The suffix keeps tsdown from treating it as CSS or a script. */
const textModules: Rolldown.Plugin = {
  name: 'text-modules',
  resolveId: (source, importer = '') =>
    /\.(html|css|browser\.js)$/.test(source) ? `${relative('.', join(dirname(importer), source))}.txt` : null,
  load: (id) => (id.endsWith('.txt') ? readFileSync(id.slice(0, -'.txt'.length), 'utf8') : null),
};

/** Turns each `require` of a built-in module into an import, because a user's ES bundle has no `require`. */
const importBuiltins: Rolldown.Plugin = {
  name: 'import-builtins',
  resolveId: (source, _importer, { kind }) =>
    kind === 'require-call' && isBuiltin(source) ? `\0builtin-${source.replace(/^node:/, '')}` : null,
  load: (id) =>
    id.startsWith('\0builtin-')
      ? `export { default as 'module.exports' } from '${id.replace('\0builtin-', 'node:')}';`
      : null,
};

/** Hides `createRequire` from webpack, which replaces an imported one with `undefined` if its argument varies. */
const hideCreateRequire: Rolldown.Plugin = {
  name: 'hide-create-require',
  transform: (code) =>
    code.replace(
      "import { createRequire } from 'node:module';",
      "const createRequire = (from) => process.getBuiltinModule('node:module').createRequire(from);",
    ),
};

const BUNDLED = ['@hono/node-server', 'devalue', 'hono', 'ws'];

const shared = {
  platform: 'neutral',
  target: 'node20',
  fixedExtension: false,
  checks: { bundlerTimings: false },
} as const;

const sdk: UserConfig = {
  ...shared,
  deps: {
    // The user's runtime or bundler resolves the imports that start with #, by export condition.
    neverBundle: [/^#/, /^node:/, /^cloudflare:/],
    // The command line serves and signs tokens whether or not Hono, an optional peer, is installed. The
    // middleware imports only types from it.
    alwaysBundle: (id, importer) => /^hono\b/.test(id) && !importer?.endsWith('.d.ts'),
    onlyBundle: BUNDLED,
  },
  // These leave out the optional native modules of ws, which bundlers replace with empty ones.
  define: { 'process.env.WS_NO_BUFFER_UTIL': 'true', 'process.env.WS_NO_UTF_8_VALIDATE': 'true' },
  banner: { dts: '/// <reference lib="esnext.disposable" />' },
  dts: { entry: ['sdk/*.ts'] },
};

/** The Worker is one file with no imports but the runtime's, which workerd loads as it is. */
const worker: UserConfig = {
  ...shared,
  tsconfig: 'src/tsconfig.json',
  plugins: [textModules],
  deps: { neverBundle: [/^cloudflare:/], alwaysBundle: [/^hono/], onlyBundle: false },
};

export default defineConfig([
  {
    ...sdk,
    plugins: [importBuiltins, hideCreateRequire, textModules],
    entry: { ...entriesFor('default'), cli: 'cli/main.ts', 'run-guard': 'cli/run/guard.ts' },
  },
  // This is for loaders that cannot require an ES module, such as Jest's.
  { ...sdk, entry: entriesFor('require'), format: 'cjs', platform: 'node' },
  {
    ...worker,
    entry: { worker: 'src/hosts/cloudflare/worker.ts' },
    copy: BUNDLED.map((name) => ({
      from: `node_modules/${name}/LICENSE`,
      to: `dist/licenses/${name}`,
    })),
    dts: true,
  },
]);
