import type { KeyRequest } from '../../../src/protocol/messages.ts';
import { createRouter, type Env } from '../../../src/server/http/router.ts';
import { Ledger, type LedgerNews } from '../checks/ledger.ts';
import { KeyObject } from './key-object.ts';
import { Machine } from './machine.ts';
import type { Surroundings } from './surroundings.ts';

export const TOKEN = 'simulated-token';

export interface HttpReply {
  status: number;
  text: string;
}

/** One deployment: the real router, in front of an object for each key. */
export class Service {
  readonly url: string;
  readonly machine: Machine;
  readonly objects = new Map<string, KeyObject>();
  readonly #world: Surroundings;
  readonly #news: LedgerNews;
  readonly #router: ReturnType<typeof createRouter>;
  readonly #env: Env;
  #downUntilMs = 0;
  #slow = { byMs: 0, untilMs: 0 };

  constructor(world: Surroundings, name: string, news: LedgerNews) {
    this.#world = world;
    this.#news = news;
    this.url = `https://${name}.test`;
    this.machine = new Machine(world, name);
    this.#router = createRouter({
      clock: this.machine.clock,
      randomBytes: world.chance.bytes,
      keepAlive() {},
    });
    const getByName = (key: string) => ({ fetch: (_: string, init: RequestInit) => this.#call(key, init) });
    this.#env = { HERDLOCK_TOKEN: TOKEN, LOCKS: { getByName } };
  }

  get isDown(): boolean {
    return this.#world.timeline.nowMs < this.#downUntilMs;
  }

  /** How long a request waits before its key sees it. The router itself, and pings, are as quick as ever. */
  get delayMs(): number {
    return this.#world.timeline.nowMs < this.#slow.untilMs ? this.#slow.byMs : 0;
  }

  slowDown(byMs: number, forMs: number): void {
    this.#slow = { byMs, untilMs: this.#world.timeline.nowMs + forMs };
  }

  object(key: string): KeyObject {
    let object = this.objects.get(key);
    if (!object) {
      const ledger = new Ledger(this.#world.timeline, key, this.#news);
      object = new KeyObject(this.#world, this.machine, key, ledger);
      this.objects.set(key, object);
    }
    return object;
  }

  /** Restarts every object, and refuses connections meanwhile. */
  stopFor(ms: number): void {
    this.#downUntilMs = this.#world.timeline.nowMs + ms;
    for (const object of this.objects.values()) object.restart();
  }

  async fetch(url: string, init: RequestInit, signal: AbortSignal): Promise<HttpReply> {
    // Only what the router reads of a `Request`: a real one costs more than all the rest of a call.
    const request = {
      url,
      signal,
      method: init.method ?? 'GET',
      headers: new Headers(init.headers),
      body: init.body ? [Buffer.from(init.body as string)] : null,
    };
    const response = await this.#router.fetch(request as unknown as Request, this.#env);
    const text = await response.text();
    if ([400, 500].includes(response.status)) this.#world.timeline.violate('no crash', `${url} gave ${text}`);
    return { status: response.status, text };
  }

  async #call(key: string, { body, signal }: RequestInit): Promise<Response> {
    const { timeline, chance, faults } = this.#world;
    await new Promise<void>((resolve) => timeline.after(chance.between(0.1, 1) + this.delayMs, resolve));
    signal?.throwIfAborted();
    if (faults.strikes('overloaded key', this.machine.name, key)) {
      throw Object.assign(new Error('Overloaded'), { overloaded: true });
    }
    const reply = await this.object(key).instance.call(JSON.parse(body as string) as KeyRequest, signal);
    return { json: async () => reply } as Response;
  }
}
