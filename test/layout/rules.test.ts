import { expect, test } from 'vitest';
import { readModules } from './modules.ts';
import { entryPointsWithCode, importCycles, importsAgainstTheOrder } from './rules.ts';

const manifest = {
  name: 'herdlock',
  imports: {
    '#platform': {
      node: { 'herdlock-source': './sdk/platform/node.ts', default: './dist/platform/node.js' },
      default: { 'herdlock-source': './sdk/platform/web.ts', default: './dist/platform/web.js' },
    },
  },
};
const project = (sources) =>
  readModules(
    new Map(Object.entries({ 'sdk/platform/node.ts': '', 'sdk/platform/web.ts': '', ...sources })),
    manifest,
  );
const importing = (from, to) =>
  project({ [from]: `import '${'../'.repeat(from.split('/').length - 1)}${to}';` });

test.each([
  "import './b.ts';",
  "import './b.js';",
  "import './b';",
  "import type { B } from './b.ts';",
  "export type { B } from './b.ts';",
  "export * from './b.ts';",
  "const load = () => import('./b.ts');",
  "type B = import('./b.ts').B;",
])('a cycle is found through %s', (source) => {
  const modules = project({ 'a.ts': source, 'b.ts': "import './c.ts';", 'c.ts': "import './a.ts';" });
  expect(importCycles(modules)).toEqual(['a.ts → b.ts → c.ts → a.ts is a cycle.']);
});

test('two ways to one file are no cycle, and neither is an import in a comment or a string', () => {
  const modules = project({
    'a.ts': "import './b.ts'; import './c.ts';",
    'b.ts': "import './c.ts';",
    'c.ts': `const text = "import './a.ts'"; // import './a.ts';`,
  });
  expect(importCycles(modules)).toEqual([]);
});

test("a name from package.json's imports stands for the source file of every runtime", () => {
  const modules = project({
    'src/core/a.ts': "import '#platform';",
    'sdk/platform/web.ts': "import '#platform';",
  });
  expect(importCycles(modules)).toEqual(['sdk/platform/web.ts → sdk/platform/web.ts is a cycle.']);
  expect(importsAgainstTheOrder(modules)).toEqual([
    'src/core/a.ts must not import sdk/platform/node.ts.',
    'src/core/a.ts must not import sdk/platform/web.ts.',
  ]);
  expect(() => project({ 'cli/a.ts': "import '#other';" })).toThrow('cli/a.ts imports #other');
});

test.each([
  ['cli/a.ts', 'sdk/index.ts'],
  ['cli/a.ts', 'src/server/a.ts'],
  ['sdk/index.ts', 'sdk/extras/new/a.ts'],
  ['sdk/extras/new/a.ts', 'sdk/client/a.ts'],
  ['sdk/client/a.ts', 'sdk/layers/a.ts'],
  ['sdk/layers/a.ts', 'sdk/backends/edge/a.ts'],
  ['sdk/backends/edge/a.ts', 'sdk/platform/a.ts'],
  ['sdk/platform/a.ts', 'src/leasing/a.ts'],
  ['src/server/a.ts', 'src/leasing/a.ts'],
  ['src/leasing/a.ts', 'src/protocol/a.ts'],
  ['src/core/a.ts', 'src/protocol/a.ts'],
  ['test/a.ts', 'src/core/a.ts'],
])('%s may import %s, but not the other way round', (upper, lower) => {
  expect(importsAgainstTheOrder(importing(upper, lower))).toEqual([]);
  expect(importsAgainstTheOrder(importing(lower, upper))).toEqual([`${lower} must not import ${upper}.`]);
});

test.each([
  ['sdk/extras/pool/a.ts', 'sdk/extras/testing/a.ts'],
  ['sdk/index.ts', 'src/server/a.ts'],
  ['sdk/platform/a.ts', 'src/server/a.ts'],
])('%s and %s may not import each other', (one, other) => {
  expect(importsAgainstTheOrder(importing(one, other))).toEqual([`${one} must not import ${other}.`]);
  expect(importsAgainstTheOrder(importing(other, one))).toEqual([`${other} must not import ${one}.`]);
});

test("neither the package's own name nor a new folder of src/ escapes the order", () => {
  const modules = project({ 'src/core/a.ts': "import 'herdlock/pool'; import 'hono';", 'src/new/a.ts': '' });
  expect(importsAgainstTheOrder(modules)).toEqual([
    'src/core/a.ts must not import dist/.',
    'src/new/a.ts is in no folder that the order names.',
  ]);
});

test.each(['export const a = 1;', 'export type A = 1;', 'export default 1;', "import './client/a.ts';"])(
  'an entry point may not hold %s',
  (source) => {
    const reExports = "export { b, type B } from './client/b.ts'; export * from './client/c.ts';";
    const modules = project({
      'sdk/index.ts': reExports,
      'sdk/pool.ts': reExports + source,
      'sdk/extras/pool/a.ts': source,
    });
    expect(entryPointsWithCode(modules)).toEqual(['sdk/pool.ts must hold nothing but re-exports.']);
  },
);
