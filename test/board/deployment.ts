import { onTestFinished, vi } from 'vitest';
import { systemClock } from '../../src/leasing/clock.ts';
import { systemRandomBytes } from '../../src/leasing/runtime.ts';
import { Board } from '../../src/server/board/board.ts';
import { Reporter } from '../../src/server/board/reporter.ts';
import { HolderTable } from '../../src/server/key/holder-table.ts';
import { KeyServer } from '../../src/server/key/key-server.ts';
import { newId } from '../support/wire.ts';

export const pass = (ms) => vi.advanceTimersByTimeAsync(ms);

/** An object's storage, alarm and timers, which counts what Cloudflare would bill as written rows. */
function platformOf(ring) {
  const rows = new Map();
  const timers = new Set();
  let alarm: ReturnType<typeof setTimeout>;
  const billed =
    (work) =>
    (...args) => {
      platform.writes++;
      work(...args);
    };
  const platform = {
    writes: 0,
    alarmAtMs: null,
    timers,
    isEmpty: () => rows.size === 0 && platform.alarmAtMs === null,
    rows: {
      list: () => structuredClone(rows),
      put: billed((name, row) => rows.set(name, structuredClone(row))),
      delete: billed((name) => rows.delete(name)),
      transaction: (work) => work(),
    },
    setAlarm: billed((atMs) => {
      clearTimeout(alarm);
      platform.alarmAtMs = atMs;
      alarm = setTimeout(() => {
        platform.alarmAtMs = null;
        ring();
      }, atMs - Date.now());
    }),
    erase: billed(() => {
      clearTimeout(alarm);
      platform.alarmAtMs = null;
      rows.clear();
    }),
    after(ms, run) {
      const cancel = () => timers.delete(cancel) && clearTimeout(timer);
      const timer = setTimeout(() => {
        cancel();
        run();
      }, ms);
      timers.add(cancel);
      return cancel;
    },
  };
  return platform;
}

/** The real keys, reporters and board on a fake clock, so that days can pass and reports can be lost. */
export function deployment({ hasBoard = true } = {}) {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const keys = new Map();
  const network = { reports: [], report: 'arrives', status: 'arrives' };
  const storage = platformOf(() => board.sweep());
  let board: Board;

  function restartBoard() {
    const statusOf = (name) =>
      network.status === 'hangs' ? new Promise(() => {}) : key(name).call({ op: 'status' });
    board = new Board({ ...storage, clock: systemClock, statusOf }, storage.alarmAtMs);
  }

  async function send(name, summary) {
    network.reports.push({ atMs: Date.now(), summary });
    if (network.report === 'hangs') await new Promise(() => {});
    if (network.report === 'arrives') board.heard(name, summary);
    return network.report === 'arrives';
  }

  function newKey(name) {
    let server: KeyServer;
    const platform = platformOf(() => server.alarm());
    function restart() {
      for (const cancel of platform.timers) cancel();
      const reporter = new Reporter({
        key: name,
        after: platform.after,
        tick: () => server.tick(),
        send: (summary) => send(name, summary),
      });
      const watcher = hasBoard ? { stepped: reporter.stepped.bind(reporter), refused() {} } : undefined;
      const log = (line) => Promise.reject(new Error(line.error));
      const host = {
        ...platform,
        openStorage: () => new HolderTable(platform.rows),
        nowMs: Date.now,
        randomBytes: systemRandomBytes,
        sockets: { list: () => [] },
        log,
        watcher,
      };
      server = new KeyServer(host, platform.alarmAtMs);
    }
    restart();
    return {
      platform,
      restart,
      call: (request) => server.call(request),
      acquire: (terms = {}) => server.call({ op: 'acquire-for-me', id: newId(), ...terms }),
      release: ({ id }) => server.call({ op: 'release', id }),
    };
  }

  function key(name = 'key') {
    if (!keys.has(name)) keys.set(name, newKey(name));
    return keys.get(name);
  }

  restartBoard();
  return { key, network, storage, restartBoard, list: (prefix = '') => board.list(prefix) };
}
