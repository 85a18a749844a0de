import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire, stripTypeScriptTypes } from 'node:module';
import { join } from 'node:path';
import { manifest, serviceVariables } from '../../sdk/extras/testing/manifest.ts';
import { type Address, TOKEN } from './address.ts';
import { type Program, ROOT, startProgram } from './programs.ts';

/** The built service, or a worker of bench/workers. */
export type WorkerName = 'service' | 'floor' | 'counting';

/** Runs a worker on workerd with durable storage, and without the proxy that miniflare puts before it. */
export function startBareWorkerd(worker: WorkerName, folder: string, { host, port }: Address): Program {
  const source =
    worker === 'service'
      ? "export * from 'herdlock/worker'; export { default } from 'herdlock/worker';"
      : readFileSync(join(ROOT, 'bench', 'workers', `${worker}.ts`), 'utf8');
  writeFileSync(join(folder, 'main.js'), stripTypeScriptTypes(source));
  const modules = ['(name = "main.js", esModule = embed "main.js")'];
  if (worker !== 'floor') {
    copyFileSync(join(ROOT, 'dist', 'worker.js'), join(folder, 'worker.js'));
    modules.push('(name = "herdlock/worker", esModule = embed "worker.js")');
  }
  const objects = manifest.objects.filter(
    ({ className }) => worker !== 'floor' || className === 'LockObject',
  );
  const variables = serviceVariables(TOKEN);
  const bindings = [
    ...objects.map((each) => `(name = "${each.binding}", durableObjectNamespace = "${each.className}")`),
    ...Object.keys(variables).map((name) => `(name = "${name}", fromEnvironment = "${name}")`),
  ];
  const namespaces = objects.map(
    ({ className }) => `(className = "${className}", uniqueKey = "${className}", enableSql = true)`,
  );
  const config = join(folder, 'workerd.capnp');
  writeFileSync(
    config,
    `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  sockets = [(name = "http", address = "${host}:${port}", http = (), service = "main")],
  services = [
    (name = "storage", disk = (writable = true)),
    (name = "main", worker = (
      modules = [${modules}],
      compatibilityDate = "${manifest.compatibilityDate}",
      compatibilityFlags = ${JSON.stringify(manifest.compatibilityFlags)},
      bindings = [${bindings}],
      durableObjectNamespaces = [${namespaces}],
      durableObjectStorage = (localDisk = "storage"),
    )),
  ],
);`,
  );
  const storage = join(folder, 'objects');
  mkdirSync(storage);
  const binary: string = createRequire(import.meta.url)('workerd').default;
  return startProgram(binary, ['serve', config, `--directory-path=storage=${storage}`], variables);
}
