import { spawnSync } from 'node:child_process';
import { cpSync, globSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { test } from '../support/lock-test.ts';
import { head, releases } from './releases.ts';

const olds = await releases();

/** Makes `folder` a user's project that holds the program and has this version installed. */
function project(folder: string, version) {
  cpSync(new URL('program', import.meta.url), folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(version.folder, join(folder, 'node_modules/herdlock'));
  for (const types of ['@types', '@cloudflare']) {
    symlinkSync(join(head.folder, 'node_modules', types), join(folder, 'node_modules', types));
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
    run(join(head.folder, 'node_modules/.bin/tsc'), '-p', '.');
  }
  return { compile, node: (...args: string[]) => run(process.execPath, ...args) };
}

describe.for([...olds, head])('the program written for 0.1.0, with $name installed', (version) => {
  test('compiles and runs in Node', ({ folder }) => {
    const { compile, node } = project(folder, version);
    compile(['node.ts', 'commonjs.cts']);
    // The service's log goes to the same output.
    expect(node('node.js')).toMatch(/^finished$/m);
    expect(node('commonjs.cjs')).toBe('finished\n');
  });

  test('compiles for Workers', ({ folder }) => {
    const options = { types: ['@cloudflare/workers-types'], module: 'preserve', noEmit: true };
    project(folder, version).compile(['worker.ts'], options);
  });
});

for (const old of olds) {
  test(`HEAD has every entry point and exported value of ${old.name}`, ({ folder }) => {
    const { exports } = createRequire(join(old.folder, 'package.json'))('herdlock/package.json');
    const loadable = Object.keys(exports).filter((entry) => !['./worker', './package.json'].includes(entry));
    const script = `for (const entry of ${JSON.stringify(loadable)})
      for (const name in await import('herdlock' + entry.slice(1))) console.log(entry, name);
      for (const entry of ${JSON.stringify(Object.keys(exports))}) import.meta.resolve('herdlock' + entry.slice(1));`;
    const [before, now] = [old, head].map((version) =>
      project(join(folder, version.name), version).node('--input-type=module', '--eval', script).split('\n'),
    );
    expect(before).toContain('./pool createPool');
    expect(now).toEqual(expect.arrayContaining(before));
  });
}

for (const old of olds.filter(({ name }) => name === '0.1.0')) {
  test('the program leaves out no export, option or member of 0.1.0', () => {
    const read = (name) => readFileSync(new URL(`program/${name}`, import.meta.url), 'utf8');
    const used = new Set(['options.ts', 'node.ts', 'worker.ts'].flatMap((name) => read(name).match(/\w+/g)));
    const declarations = globSync(join(old.folder, 'dist/*.d.ts'))
      .map((file) => readFileSync(file, 'utf8'))
      .join('\n');
    const members = declarations.match(/(?<=^ +(?:readonly )?)\w+(?=\??[:(<])/gm);
    const entries = ['index', 'pool', 'sqlite', 'testing', 'worker'].map((name) =>
      readFileSync(join(old.folder, `dist/${name}.d.ts`), 'utf8'),
    );
    const exported = entries.flatMap((text) => [
      ...(text.match(/(?<=^export (?:declare )?(?:function|class|interface|type) )\w+/gm) ?? []),
      ...(/^export (?:type )?{(.*)}/m.exec(text)?.[1].match(/\w+(?=,| $)/g) ?? []),
    ]);
    const names = [...members, ...exported];
    expect(names).toEqual(expect.arrayContaining(['minHoldMs', 'fenceOf', 'PoolStats', 'ResumeOptions']));
    expect(names.filter((name) => !used.has(name))).toEqual([]);
  });
}
