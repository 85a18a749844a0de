import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';
import { expect, onTestFinished, test } from 'vitest';
import { bundleWorker, runBesideService } from '../support/bundle-worker.ts';
import { clientProcess } from '../support/client-process.ts';

test('bundled for a browser, the pool imports nothing', async () => {
  const { output } = await Rolldown.build({
    input: fileURLToPath(new URL('worker.ts', import.meta.url)),
    resolve: { conditionNames: ['browser', 'import', 'default'] },
    external: [/^node:/, /^cloudflare:/],
    write: false,
  });
  expect(output[0].imports).toEqual([]);
});

test("in a Worker, the pools of concurrent requests share their guard's limit", async () => {
  const script = await bundleWorker('test/pool/worker.ts');
  const worker = { script, bindings: { TOKEN: 'secret' }, serviceBindings: { SERVICE: 'herdlock' } };
  const { miniflare, url, logs } = await runBesideService(worker, 'secret');
  onTestFinished(() => miniflare.dispose());
  const replies = await Promise.all([1, 2, 3].map(async () => (await fetch(url)).json()));
  expect(replies.flat()).toEqual(Array(12).fill(1));
  expect(logs).toEqual([]);
});

test('where Symbol.asyncDispose is missing, a pool and its loans use the symbol that compilers fall back to', async () => {
  const bare =
    'data:text/javascript,const real=Symbol;globalThis.Symbol=Object.setPrototypeOf((name)=>real(name),real);Object.defineProperty(Symbol,"asyncDispose",{})';
  const script = `
    const pool = (await importSdk('pool.ts')).createPool({ create: () => 1, max: 1 });
    say('kinds', [pool, await pool.acquire()].map((each) => typeof each[Symbol.for('Symbol.asyncDispose')]));`;
  const child = clientProcess(script, null, { NODE_OPTIONS: `--import=${encodeURI(bare)}` });
  onTestFinished(() => child.kill());
  expect(await child.heard('kinds')).toEqual(['function', 'function']);
});
