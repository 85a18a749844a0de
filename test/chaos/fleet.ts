import { fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import type { Recorder } from './history.ts';
import type { StoreReply, StoreRequest } from './store.ts';
import { CLIENTS } from './workload.ts';

export interface Client {
  name: string;
  seat: number;
  exited: Promise<void>;
  signal(signal: 'SIGSTOP' | 'SIGCONT'): void;
  kill(): Promise<void>;
  calm(): void;
}

export interface Access {
  client: Client;
  request: StoreRequest;
  accepted: boolean;
}

interface FleetParts {
  seed: number;
  historyFile: string;
  token: string;
  /** One for each seat. */
  urls: string[];
  record: Recorder;
  answer(request: StoreRequest): StoreReply;
}

/** The client processes, one in each seat of `CLIENTS`. `accesses` tells of each use of the store before its reply leaves. */
export function startFleet({ seed, historyFile, token, urls, record, answer }: FleetParts) {
  const accesses = new EventEmitter<{ access: [Access] }>();
  let started = 0;
  const clients = CLIENTS.map((_, seat) => start(seat));

  function start(seat: number): Client {
    const name = `${CLIENTS[seat]?.transport}-${++started}`;
    const settings = { ...CLIENTS[seat], client: name, seat, seed, historyFile, url: urls[seat] };
    const child = fork(new URL('./client.ts', import.meta.url), [JSON.stringify(settings)], {
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      env: { ...process.env, HERDLOCK_TOKEN: token },
    });
    record({ type: 'started', name, pid: child.pid as number });
    let killed = false;
    let stderr = '';
    const killNow = () => {
      killed = child.kill('SIGKILL') || killed;
    };
    process.prependListener('exit', killNow);
    child.stderr?.setEncoding('utf8').on('data', (text) => {
      stderr += text;
    });
    // A message to a client that has died is dropped. Its exit is what the history records.
    const send = (message: StoreReply | 'calm') => void child.send(message, () => {});

    const client: Client = {
      name,
      seat,
      exited: once(child, 'close').then(([code, signal]) => {
        process.off('exit', killNow);
        record({ type: 'exited', client: name, status: code ?? signal, killed, stderr });
      }),
      signal: (signal) => void child.kill(signal),
      kill() {
        killNow();
        return client.exited;
      },
      calm: () => send('calm'),
    };
    child.on('message', (request: StoreRequest) => {
      const reply = answer(request);
      accesses.emit('access', { client, request, accepted: reply.cells !== undefined });
      send(reply);
    });
    return client;
  }

  return {
    clients,
    accesses,
    replace({ seat }: Client) {
      clients[seat] = start(seat);
    },
  };
}

export type Fleet = ReturnType<typeof startFleet>;
