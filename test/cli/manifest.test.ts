import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { unstable_readConfig } from 'wrangler';
import { manifest } from '../../sdk/extras/testing/manifest.ts';
import { VERSION } from '../../src/protocol/version.ts';

test('serve and startService run the service as wrangler.toml deploys it', () => {
  const config = unstable_readConfig({ config: 'wrangler.toml' });
  expect(manifest.compatibilityDate).toBe(config.compatibility_date);
  expect(manifest.compatibilityFlags).toEqual(config.compatibility_flags);
  expect(manifest.objects).toEqual(
    config.durable_objects.bindings.map((each) => ({ binding: each.name, className: each.class_name })),
  );
  for (const { className } of manifest.objects) expect(config.exports[className].storage).toBe('sqlite');
  expect(manifest.variables).toEqual(expect.arrayContaining(Object.keys(config.vars)));
});

test("the version in the code is the package's", () => {
  expect(VERSION).toBe(JSON.parse(readFileSync('package.json', 'utf8')).version);
});
