import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire, stripTypeScriptTypes } from 'node:module';
import { join } from 'node:path';
import { manifest, serviceVariables } from '../../sdk/extras/testing/manifest.ts';
import { type Address, TOKEN } from './address.ts';
import { type Program, ROOT, startProgram } from './programs.ts';

/** Runs a worker of bench/workers with the flags, bindings and durable storage of `herdlock serve`. */
export function startBareWorkerd(
  worker: 'floor' | 'counting',
  folder: string,
  { host, port }: Address,
): Program {
  const source = readFileSync(join(ROOT, 'bench', 'workers', `${worker}.ts`), 'utf8');
  writeFileSync(join(folder, 'main.js'), stripTypeScriptTypes(source));
  const modules = ['(name = "main.js", esModule = embed "main.js")'];
  if (worker === 'counting') {
    copyFileSync(join(ROOT, 'dist', 'worker.js'), join(folder, 'worker.js'));
    modules.push('(name = "herdlock/worker", esModule = embed "worker.js")');
  }
  const objects = manifest.objects.filter(
    ({ className }) => worker === 'counting' || className === 'LockObject',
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
