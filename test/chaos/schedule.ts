import { dice } from './dice.ts';
import { CLIENTS, STORED_KEYS, TTL_MS } from './workload.ts';

/** Within a lane faults follow each other. The lanes run side by side, so their faults overlap. */
export const LANES = {
  service: { kinds: ['kill-service'], gapMs: [3000, 9000] },
  clients: { kinds: ['pause-holder', 'kill-holder'], gapMs: [300, 2000] },
  network: {
    kinds: ['cut', 'refuse', 'silent', 'no-replies', 'html', 'no-upgrades', 'freeze'],
    gapMs: [100, 700],
  },
} as const;

export type Lane = keyof typeof LANES;
export type FaultKind = (typeof LANES)[Lane]['kinds'][number];
export const FAULT_KINDS: FaultKind[] = Object.values(LANES).flatMap(({ kinds }) => kinds);

export interface Fault {
  kind: FaultKind;
  afterMs: number;
  forMs: number;
  /** Whose connections a network fault hits. */
  seat: number;
  /** Whose next holder is paused or killed. */
  key: string;
}

/** Endless rounds, each with every kind of the lane once. The seed fixes them, but not how processes interleave. */
export function* rounds(seed: number, lane: Lane): Generator<Fault[]> {
  const { between, pick, shuffle } = dice(seed, lane);
  const { kinds, gapMs } = LANES[lane];
  for (;;) {
    yield shuffle<FaultKind>(kinds).map((kind) => ({
      kind,
      afterMs: between(gapMs[0], gapMs[1]),
      forMs: between(TTL_MS / 10, 2 * TTL_MS),
      seat: between(0, CLIENTS.length - 1),
      key: pick(STORED_KEYS),
    }));
  }
}
