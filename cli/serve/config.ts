import { manifest } from '../../sdk/extras/testing/manifest.ts';

export const WORKER_FILE = 'serve-worker.js';
const OBJECTS_FOLDER = 'objects';

/** A class's unique key names its folder and seeds its ids: changing one would forget every lease. */
const uniqueKeyOf = (className: string): string => `herdlock-${className}`;
export const KEY_FOLDER = `${OBJECTS_FOLDER}/${uniqueKeyOf('LockObject')}`;

const OBJECTS = [...manifest.objects, { binding: 'JANITOR', className: 'Janitor' }];

/** The values of the variables come from the environment, so that the token is in no file and no argv. */
export function config(variables: string[]): string {
  const bindings = [
    ...OBJECTS.map((each) => `(name = "${each.binding}", durableObjectNamespace = "${each.className}")`),
    '(name = "KEY_FILES", service = "key-files")',
    ...variables.map((name) => `(name = "${name}", fromEnvironment = "${name}")`),
  ];
  const namespaces = OBJECTS.map(
    ({ binding, className }) =>
      `(className = "${className}", uniqueKey = "${uniqueKeyOf(className)}", enableSql = true, preventEviction = ${binding === 'JANITOR'})`,
  );
  return `# Written by "herdlock serve" at each start.
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  sockets = [(name = "http", http = (), service = "herdlock")],
  services = [
    (name = "storage", disk = (path = "${OBJECTS_FOLDER}", writable = true)),
    (name = "key-files", disk = (path = "${KEY_FOLDER}", writable = true)),
    (name = "herdlock", worker = (
      modules = [(name = "worker.js", esModule = embed "/${WORKER_FILE}")],
      compatibilityDate = "${manifest.compatibilityDate}",
      compatibilityFlags = ${JSON.stringify(manifest.compatibilityFlags)},
      bindings = [${bindings.join(', ')}],
      durableObjectNamespaces = [${namespaces.join(', ')}],
      durableObjectStorage = (localDisk = "storage"),
    )),
  ],
);
`;
}
