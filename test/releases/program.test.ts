import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect } from 'vitest';
import { test } from '../support/lock-test.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Makes `folder` a user's project that holds the program and has the package installed. */
function project(folder: string) {
  cpSync(new URL('program', import.meta.url), folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(ROOT, join(folder, 'node_modules/herdlock'));
  for (const name of ['@types', '@cloudflare', 'express', 'hono', 'mysql2']) {
    symlinkSync(join(ROOT, 'node_modules', name), join(folder, 'node_modules', name));
  }

  function run(program: string, ...args: string[]) {
    const { status, stdout, stderr } = spawnSync(program, args, {
      cwd: folder,
      encoding: 'utf8',
      timeout: 50_000,
    });
    expect(status, stdout + stderr).toBe(0);
    return stdout;
  }

  function compile(files: string[], options = {}) {
    const compilerOptions = {
      strict: true,
      exactOptionalPropertyTypes: true,
      noUncheckedIndexedAccess: true,
      target: 'es2023',
      lib: ['es2023'],
      module: 'nodenext',
      types: ['node'],
      ...options,
    };
    writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
    run(join(ROOT, 'node_modules/.bin/tsc'), '-p', '.');
  }
  return { compile, node: (...args: string[]) => run(process.execPath, ...args) };
}

describe('the program that follows the docs of the last release', () => {
  test('compiles and runs in Node', ({ folder }) => {
    const { compile, node } = project(folder);
    compile(['node.ts', 'commonjs.cts']);
    // The service's log goes to the same output.
    expect(node('node.js')).toMatch(/^finished$/m);
    expect(node('commonjs.cjs')).toBe('finished\n');
  });

  test('compiles and runs with the integrations', ({ folder }) => {
    const { compile, node } = project(folder);
    // Hono's own types need those of the DOM.
    compile(['integrations.ts'], { lib: ['es2023', 'dom'] });
    expect(node('integrations.js')).toBe('finished\n');
  });

  test('compiles for Workers', ({ folder }) => {
    const options = { types: ['@cloudflare/workers-types'], module: 'preserve', noEmit: true };
    project(folder).compile(['worker.ts'], options);
  });
});
