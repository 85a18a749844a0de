import { once } from 'node:events';
import { type Backend, createLocks, type Locks, memory } from '../sdk/index.ts';
import { MAX_DURATION_MS, MIN_TTL_MS } from '../src/protocol/limits.ts';
import { hasCode, messageOf } from '../src/protocol/lock-error.ts';
import { printable } from '../src/protocol/text.ts';
import { backendFlags, backendHelp, describeBackend, fileBackend, openBackend } from './backend-flags.ts';
import { CommandError, exitCodeOf, UsageError } from './exit.ts';
import { readDuration, readFlags, readPort } from './flags.ts';
import { startGateway } from './poolcounter/gateway.ts';
import { checkAddress, hostAndPort } from './serve/free-address.ts';
import { quoted, say } from './terminal.ts';

export const help = `Usage: herdlock poolcounter [OPTIONS]

Speaks the PoolCounter protocol, as MediaWiki does, in front of the lock service.

  --port N           Default 7531; 0 picks a free one
  --host ADDRESS     Default 127.0.0.1; whoever can connect can take any lock
${backendHelp}
  --ttl D            How long locks outlive a gateway that is cut off; default 10s
  --fallback WHERE   Where to lock while the service is unreachable: memory, or sqlite:FILE
  --failsafe ANSWER  What to answer if no lock can be had: deny (ERROR, the default) or grant (LOCKED)
  --json             Announce the gateway as one line of JSON

Example:
  herdlock poolcounter --url https://locks.example.com --token-file token --fallback memory`;

/** In an outage every command fails alike, and one line tells as much as a thousand. */
const QUIET_MS = 10_000;

function failureLog(): (error: unknown) => void {
  const saidAtMs = new Map<unknown, number>();
  return (error) => {
    const kind = (error as { code?: unknown } | null)?.code;
    const nowMs = performance.now();
    if (nowMs - (saidAtMs.get(kind) ?? -QUIET_MS) < QUIET_MS) return;
    saidAtMs.set(kind, nowMs);
    say(messageOf(error));
  };
}

async function openFallback(where: string | undefined): Promise<Backend | undefined> {
  if (where === undefined) return undefined;
  if (where === 'memory') return memory();
  const path = /^sqlite:(.+)$/s.exec(where)?.[1];
  if (!path) throw new UsageError(`--fallback takes memory or sqlite:FILE, not ${quoted(where)}.`);
  const backend = fileBackend('--fallback sqlite:FILE', path);
  // Every lock is taken on the fallback too, so a bad file would fail every command. Better to fail now.
  const trial = createLocks({ backend });
  await trial.inspect('trial').finally(() => trial.close());
  return backend;
}

/** Fails if every command would: with a wrong token, say. An outage may pass, and a token may be scoped. */
async function tryBackend(locks: Locks): Promise<void> {
  try {
    await locks.inspect('trial');
  } catch (error) {
    if (hasCode(error, 'unavailable', 'timeout', 'queue_full', 'forbidden')) return;
    await locks.close();
    // The SDK's message starts with the key, which the user never named.
    throw new CommandError(messageOf(error).replace('Lock "trial": ', ''), exitCodeOf(error));
  }
}

export async function main(args: string[]): Promise<number> {
  const { values } = readFlags(args, {
    port: { type: 'string', default: '7531' },
    host: { type: 'string', default: '127.0.0.1' },
    ...backendFlags,
    ttl: { type: 'string' },
    fallback: { type: 'string' },
    failsafe: { type: 'string', default: 'deny' },
    json: { type: 'boolean' },
  });
  const { failsafe, fallback } = values;
  if (failsafe !== 'deny' && failsafe !== 'grant') {
    throw new UsageError(`--failsafe takes deny or grant, not ${quoted(failsafe)}.`);
  }
  const ttlMs = readDuration('--ttl', values.ttl);
  if (ttlMs !== undefined && (ttlMs < MIN_TTL_MS || ttlMs > MAX_DURATION_MS)) {
    throw new UsageError(`--ttl takes 100ms to 24h, not ${quoted(values.ttl)}.`);
  }
  const port = readPort(values.port);
  const host = await checkAddress(values.host, port);
  const locks = createLocks({
    // Only a socket tells a waiter that it is queued, and frees a dead gateway's locks at once.
    backend: openBackend(values, 'websocket'),
    fallback: await openFallback(fallback),
    failsafe,
    defaults: { ttlMs },
    onEvent({ type }) {
      if (type === 'down') say('The lock service is unreachable.');
      if (type === 'up') say('The lock service is back.');
    },
  });
  await tryBackend(locks);
  const gateway = await startGateway({ host, port, locks, onFailure: failureLog() });
  const stopped = Promise.race(['SIGINT', 'SIGTERM', 'SIGHUP'].map((signal) => once(process, signal)));
  const engine = describeBackend(values);
  console.log(
    values.json
      ? quoted({ host, port: gateway.port, engine, fallback, failsafe })
      : printable(
          `PoolCounter gateway at ${hostAndPort(host, gateway.port)} (engine ${engine}, fallback ${fallback ?? 'none'}, failsafe ${failsafe})`,
        ),
  );
  await stopped;
  await gateway.close();
  await locks.close();
  return 0;
}
