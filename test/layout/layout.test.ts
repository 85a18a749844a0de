import { globSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { readModules } from './modules.ts';
import { entryPointsWithCode, importCycles, importsAgainstTheOrder } from './rules.ts';

const files = globSync('**/*.{ts,mts,js,mjs}', { exclude: ['**/node_modules', 'dist'] }).sort();
const modules = readModules(new Map(files.map((file) => [file, readFileSync(file, 'utf8')])), manifest);

test("the project's imports are found", () => {
  const imported = [...modules.values()].flatMap(({ imports }) => imports);
  expect(imported).toEqual(expect.arrayContaining(['src/core/step.ts', 'sdk/platform/workerd.ts']));
});

test('no import cycle exists', () => {
  expect(importCycles(modules)).toEqual([]);
});

test('imports point one way', () => {
  expect(importsAgainstTheOrder(modules)).toEqual([]);
});

test("the SDK's entry points only re-export", () => {
  expect(entryPointsWithCode(modules)).toEqual([]);
});
