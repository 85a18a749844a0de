// What keeps the locks in a run: the service, or a database.
import { createLocks } from 'herdlock';
import { startServer } from '../stores/servers.ts';
import { serve } from '../support/serve.ts';
import { backendAt } from './backend-at.ts';

export const DATABASES = ['postgres', 'redis'] as const;
export type Database = (typeof DATABASES)[number];

export interface LockServer {
  url: string;
  port: number;
  token: string;
  pid(): number;
  kill(): Promise<unknown>;
  /** Starts it again, on the same port and with the same data. */
  start(): Promise<void>;
  /** Makes one small write, directly, and resolves when it has been answered or has failed. */
  write(): Promise<unknown>;
  stop(): Promise<unknown>;
}

export async function startService(dataDir: string): Promise<LockServer> {
  let service = await serve({ dataDir });
  const { url, port, token } = service;
  const init = {
    method: 'POST',
    headers: { authorization: `Bearer ${token}` },
    body: '{"key":"canary","shared":true,"ttlMs":100,"waitMs":0}',
  };
  return {
    url,
    port,
    token,
    pid: () => service.pid,
    kill: () => service.kill(),
    async start() {
      service = await serve({ port, token, dataDir });
    },
    write: () =>
      fetch(`${url}/v1/acquire-for-me`, init)
        .then((response) => response.text())
        .catch(String),
    stop: () => service.stop(),
  };
}

export async function startDatabase(database: Database): Promise<LockServer> {
  const server = await startServer(
    database,
    database === 'redis' ? ['--appendonly', 'yes', '--appendfsync', 'always'] : [],
  );
  const locks = createLocks({ backend: backendAt(server.url, { timeoutMs: 30_000 }) });
  const write = () => locks.forceRelease('canary').catch(String);
  await write();
  return { ...server, token: '', write, stop: () => locks.close().then(server.stop) };
}
