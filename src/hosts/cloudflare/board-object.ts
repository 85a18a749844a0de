import { DurableObject } from 'cloudflare:workers';
import { systemClock } from '../../leasing/clock.ts';
import { messageOf } from '../../protocol/lock-error.ts';
import { Board, type BoardHost } from '../../server/board/board.ts';
import type { BoardRequest } from '../../server/board/board-stub.ts';
import type { Env } from '../../server/http/router.ts';
import { KeyStubs } from '../../server/key/key-stubs.ts';
import { placed } from '../../server/placement.ts';

function hostOf({ storage }: DurableObjectState, env: Env): BoardHost {
  return {
    clock: systemClock,
    rows: storage.kv,
    setAlarm: (atMs) => void storage.setAlarm(atMs),
    erase: () => void storage.deleteAll(),
    statusOf: (key) => new KeyStubs(placed(env.LOCKS, env)).call(key, { op: 'status' }),
  };
}

/** The one Durable Object that lists the busy keys. It only passes the platform's events to `Board`. */
export class BoardObject extends DurableObject<Env> {
  #board: Board | undefined;
  #alarmAtMs: number | null = null;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    void ctx.blockConcurrencyWhile(async () => {
      this.#alarmAtMs = await ctx.storage.getAlarm();
    });
  }

  override async fetch(request: Request): Promise<Response> {
    const body = await request.json<BoardRequest>();
    try {
      if (body.op === 'list') return Response.json(await this.#load().list(body.prefix));
      this.#load().heard(body.key, body.summary);
      return Response.json({ status: 'ok' });
    } catch (error) {
      const message = `Busy keys cannot be listed, but locks are not affected. ${messageOf(error)}`;
      return Response.json({ status: 'unavailable', message });
    }
  }

  override alarm(): Promise<void> {
    return this.#load().sweep();
  }

  #load(): Board {
    this.#board ??= new Board(hostOf(this.ctx, this.env), this.#alarmAtMs);
    return this.#board;
  }
}
