import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { tooOld } from '../../sdk/platform/node/peers.ts';

/** Installs a package whose `exports` hide its manifest, as those of mysql2 2 do. */
function besideMysql2(version) {
  const app = mkdtempSync(join(tmpdir(), 'herdlock-peers-'));
  onTestFinished(() => rmSync(app, { recursive: true }));
  const folder = join(app, 'node_modules', 'mysql2');
  mkdirSync(join(folder, 'lib'), { recursive: true });
  writeFileSync(
    join(folder, 'package.json'),
    JSON.stringify({ name: 'mysql2', version, exports: './lib/a.js' }),
  );
  writeFileSync(join(folder, 'lib', 'package.json'), '{ "type": "commonjs" }');
  writeFileSync(join(folder, 'lib', 'a.js'), '');
  return createRequire(join(app, 'package.json'));
}

test('a peer is judged by its version although it does not export its manifest', () => {
  expect(tooOld(besideMysql2('2.3.3'), 'mysql2')).toMatch('mysql2 2.3.3 is too old');
  expect(tooOld(besideMysql2('3.10.0'), 'mysql2')).toBeUndefined();
});
