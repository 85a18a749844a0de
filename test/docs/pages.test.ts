import { execFile, spawnSync } from 'node:child_process';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { scratchFolder } from '../cli/herdlock.ts';
import { docBlocks } from '../support/doc-blocks.ts';
import { serve } from '../support/serve.ts';

const pages = ['README.md', 'CHANGELOG.md', ...readdirSync('docs').map((name) => `docs/${name}`)].filter(
  (name) => name.endsWith('.md'),
);
const blocks = pages.flatMap((page) => docBlocks(page).map((block) => ({ page, ...block })));

const isForWorkers = ({ code }) => /cloudflare:workers|herdlock\/worker|ExportedHandler|Fetcher/.test(code);

test.each([
  ['Node', 'node', (block) => !isForWorkers(block)],
  ['Workers', '@cloudflare/workers-types', isForWorkers],
])('the TypeScript in the docs compiles against the built package, for %s', (_, types, belongs) => {
  // Inside the repository, so that "herdlock" resolves to this package.
  mkdirSync('.tools', { recursive: true });
  const folder = mkdtempSync('.tools/docs-');
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const chosen = blocks.filter((block) => block.language === 'ts' && belongs(block));
  expect(chosen.length).toBeGreaterThan(0);
  for (const { page, line, file, code } of chosen) {
    mkdirSync(join(folder, page), { recursive: true });
    // A page may give a file twice. The other blocks import its first version.
    const isNamed = file && !existsSync(join(folder, page, file));
    writeFileSync(join(folder, page, isNamed ? file : `${line}.ts`), code);
  }
  const config = {
    extends: '../../tsconfig.json',
    compilerOptions: { types: [types] },
    include: ['.'],
    exclude: [],
  };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify(config));

  const { status, stdout } = spawnSync('node_modules/.bin/tsc', ['-p', folder], { encoding: 'utf8' });
  expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
});

test('every link in the docs leads to a file, and to a heading in it', () => {
  const anchorsOf = (page) =>
    [...readFileSync(page, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap((page) =>
    [...readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)]
      .filter(([, path, anchor]) => {
        const target = path ? join(dirname(page), path) : page;
        return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test('the pages for users link only to what the package ships', () => {
  const shipped = ['README.md', 'LICENSE', ...JSON.parse(readFileSync('package.json', 'utf8')).files];
  const outside = pages
    .filter((page) => page !== 'docs/architecture.md')
    .flatMap((page) =>
      [...readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#]+)/g)]
        .filter(([, path]) => !shipped.some((name) => join(dirname(page), path).startsWith(name)))
        .map(([, path]) => `${page}: ${path}`),
    );
  expect(outside).toEqual([]);
});

test.for(['with no set-up', 'against the service'])("the README's program runs %s", async (way) => {
  const service = way === 'against the service' ? await serve() : undefined;
  onTestFinished(() => service?.stop());
  const { code } = blocks.find(({ page, language }) => page === 'README.md' && language === 'ts');
  const env = {
    ...process.env,
    HERDLOCK_URL: service?.url,
    HERDLOCK_TOKEN: service?.token,
    HERDLOCK_TMPDIR: scratchFolder(),
  };
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', code], {
    env,
  });
  expect(stdout).toMatch(
    /^charging under fence \d{16}\nresizing\ntransferring\n<h1>Main page<\/h1>\npaid\n$/,
  );
});

test.each([
  ['docs/once.md', "charging, attempt 1\n{ receipt: 'r-1', cents: 500 }\nmismatch\n"],
  ['docs/flow-control.md', 'timeout 1\nnull\nserved\n'],
])('the program in %s does what it says', async (name, printed) => {
  const service = await serve();
  onTestFinished(service.stop);
  const file = join(mkdtempSync('.tools/docs-'), 'program.ts');
  onTestFinished(() => rmSync(dirname(file), { recursive: true }));
  writeFileSync(file, blocks.find(({ page }) => page === name).code);
  const env = { PATH: process.env.PATH, HERDLOCK_URL: service.url, HERDLOCK_TOKEN: service.token };
  expect((await promisify(execFile)(process.execPath, [file], { env })).stdout).toBe(printed);
});

test("the SQL for fences refuses an old holder's write, even before the new holder has written", () => {
  const [create, read, write] = docBlocks('docs/concepts.md').filter(({ language }) => language === 'sql');
  using db = new DatabaseSync(':memory:');
  db.exec(`${create.code} INSERT INTO invoices (id, total) VALUES (1, 10)`);
  const [old, next] = [1_798_185_600_000_000, 1_798_185_600_000_001];
  const readAs = (fence) => db.prepare(read.code).get({ id: 1, fence })?.total;
  const writeAs = (fence, total) => db.prepare(write.code).run({ id: 1, fence, total }).changes;

  expect([readAs(old), readAs(next)]).toEqual([10, 10]);
  expect([writeAs(old, 99), readAs(old)]).toEqual([0, undefined]);
  expect([writeAs(next, 11), readAs(next)]).toEqual([1, 11]);
});
