/** The files that `herdlock init` writes. */
import { randomBytes } from 'node:crypto';
import { manifest } from '../../sdk/extras/testing/manifest.ts';
import { dependencies } from './dependencies.ts';

export interface ProjectFile {
  name: string;
  text: string;
  mode?: number;
}

/** The oldest Node that the project's wrangler runs on. */
export const WRANGLER_NODE = '22.19';

function packageJson(): string {
  // Left to itself, wrangler prefers a wrangler.json in any folder above, and would deploy that Worker.
  const wrangler = (command: string) => `wrangler ${command} --config wrangler.toml`;
  const { herdlock, wrangler: wranglerRange } = dependencies();
  const fields = {
    name: 'herdlock-service',
    private: true,
    type: 'module',
    engines: { node: `>=${WRANGLER_NODE}` },
    scripts: {
      dev: wrangler('dev'),
      deploy: wrangler('deploy'),
      secret: wrangler('secret put HERDLOCK_TOKEN'),
    },
    dependencies: { herdlock },
    devDependencies: { wrangler: wranglerRange },
    allowScripts: { esbuild: true, workerd: true },
  };
  return `${JSON.stringify(fields, null, 2)}\n`;
}

function wranglerToml(): string {
  const objects = manifest.objects.map(
    ({ binding, className }) => `
[[durable_objects.bindings]]
name = "${binding}"
class_name = "${className}"

[exports.${className}]
type = "durable-object"
storage = "sqlite"
`,
  );
  return `# The settings are described in node_modules/herdlock/docs/deployment.md.
# A second deployment in the same account needs another name.
name = "herdlock"
main = "worker.js"
compatibility_date = "${manifest.compatibilityDate}"

[observability]
enabled = true

[vars]
# HERDLOCK_LOCATION = "weur"
# HERDLOCK_ORIGINS = "https://app.example.com"
${objects.join('')}`;
}

function worker(): string {
  const classes = manifest.objects.map(({ className }) => className);
  return `export { default } from 'herdlock/worker';
export { ${classes.join(', ')} } from 'herdlock/worker';
`;
}

export function projectFiles(): ProjectFile[] {
  return [
    { name: 'package.json', text: packageJson() },
    { name: 'wrangler.toml', text: wranglerToml() },
    { name: 'worker.js', text: worker() },
    { name: '.gitignore', text: 'node_modules\n.wrangler\n.dev.vars*\n' },
    { name: '.dev.vars', text: `HERDLOCK_TOKEN=${randomBytes(32).toString('hex')}\n`, mode: 0o600 },
  ];
}
