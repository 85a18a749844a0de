import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { builtFile, loadPeer } from './installation.ts';
import { manifest, serviceVariables } from './manifest.ts';

export interface ServiceOptions {
  /** Default: any free port. */
  port?: number;
  /** Default: a random one. */
  token?: string;
  /** Where leases outlive `stop()`. Default: a temporary folder that `stop()` removes. */
  dataDir?: string;
}

export interface RunningService {
  url: string;
  token: string;
  /** Drops every connection, as a crash does. May be called twice. */
  stop(): Promise<void>;
}

/** Starts the real service on loopback, under miniflare, which needs Node 22. */
export async function startService(options: ServiceOptions = {}): Promise<RunningService> {
  if (Number.parseInt(process.versions.node, 10) < 22) {
    throw new Error('startService needs Node 22 or later, as miniflare does.');
  }
  const { Miniflare, convertV4MiniflareOptions } = loadPeer<typeof import('miniflare')>(
    'miniflare',
    'startService',
  );
  const token = options.token ?? randomUUID();
  const miniflare = new Miniflare(
    convertV4MiniflareOptions({
      name: 'herdlock',
      host: '127.0.0.1',
      port: options.port ?? 0,
      // Otherwise miniflare asks Cloudflare for a sample of `request.cf`.
      cf: false,
      modules: true,
      script: await readFile(builtFile('worker.js'), 'utf8'),
      compatibilityDate: manifest.compatibilityDate,
      compatibilityFlags: manifest.compatibilityFlags,
      bindings: serviceVariables(token),
      durableObjects: Object.fromEntries(
        manifest.objects.map(({ binding, className }) => [binding, { className, useSQLite: true }]),
      ),
      resourcePersistencePath: options.dataDir && resolve(options.dataDir),
    }),
  );
  let stopped: Promise<void> | undefined;
  const stop = (): Promise<void> => {
    stopped ??= miniflare.dispose();
    return stopped;
  };
  try {
    return { url: (await miniflare.ready).origin, token, stop };
  } catch (error) {
    // Disposal cleans up, then fails again with the same error.
    await stop().catch(() => {});
    throw error;
  }
}
