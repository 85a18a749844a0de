import type { KeyRequest, Message } from '../../../src/protocol/messages.ts';

export type Input =
  | { type: 'request'; from: string; socket?: string; request: KeyRequest }
  | { type: 'hung-up'; from: string }
  | { type: 'closed'; socket: string }
  | { type: 'alarm' | 'timer' }
  /** A timer of the object's own ran. The rules took a step only if it answered somebody. */
  | { type: 'delay' }
  /** The rules took no step. A parked request comes again, in the turn that serves it. */
  | { type: 'opened' | 'parked' };

/** One event at the current instance, once its writes are durable. Times are on the object's clock. */
export interface Turn {
  nowMs: number;
  input: Input;
  outputs: { to: string; message: Message; silentMs: number }[];
  alarmAtMs: number | null;
  /** A write threw, so the event changed nothing. */
  threw?: boolean;
  erased?: boolean;
}

/** The last word on each request that a turn answered, by its address. */
export type Replies = Map<string, Turn['outputs'][number]>;

export function repliesOf({ outputs }: Turn): Replies {
  const lastWords = outputs.filter(({ message }) => !['queued', 'lost', 'recall'].includes(message.status));
  return new Map(lastWords.map((output) => [output.to, output]));
}
