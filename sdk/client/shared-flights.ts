/**
 * Merges one client's single-flight calls for a key into one flight. One caller leads: its work and options are
 * used. Each caller keeps its own deadline and signal, and the flight keeps its place while any of them is left.
 *
 * If the first caller's `signal` aborts before its work starts, or aborts and the work then throws, the next caller's
 * `work` runs, under a lease on its own options. It keeps the place in the queue if those are the same.
 */
import { type Done, isDone } from '../../src/leasing/locker.ts';
import { waitBriefly } from '../../src/leasing/runtime.ts';
import { Abort, type Cancel, onAbort, type Signal } from '../../src/leasing/signal.ts';
import { hasCode } from '../../src/protocol/lock-error.ts';
import type { ClientContext } from './context.ts';
import { type Call, fly, type Outcome, onDeadline, resultOf, type Waiting } from './flight.ts';
import type { LeaseHandle } from './lease-handle.ts';
import { tell, termsOf } from './options.ts';
import { type Found, reportUnshared, unpack } from './shared-result.ts';
import type { JoinFlight } from './singleflight.ts';

type Ending<T> = Outcome<T> | { threw: unknown };

interface Caller<T> {
  call: Call<T>;
  /** The flight is known to be waiting, on the key or on work, so the caller's own `waitMs` applies. */
  waiting(): void;
  /** Turns off the caller's `waitMs` and `signal`, which cover neither its own work nor a finished call. */
  stopWaiting(): void;
  work(handle: LeaseHandle): Promise<Found<T> | undefined>;
  finish(ending: Ending<T>): void;
}

interface Flight<T> extends Waiting {
  name: string;
  callers: Set<Caller<T>>;
  /** The first caller, unless that one aborts before its turn. */
  leader: Caller<T>;
  abandon: Abort;
  isWaiting?: boolean;
  /** The signal of the lease, once the work is running. */
  working?: Signal;
  position?: number;
  finished?: Promise<unknown>;
}

/** Returns how a flight's ending reaches a caller that did not lead it, or nothing if it should ask again. */
async function endingFor<T>(
  { emit }: ClientContext,
  { key, options }: Call<T>,
  leader: Call<T>,
  ending: Ending<T>,
): Promise<Ending<T> | undefined> {
  if ('result' in ending) return unpack(ending.packed, leader.options.share, reportUnshared(emit, key));
  // Work may turn an abort into any error, so every error that follows one is taken for its effect.
  if ('threw' in ending) return leader.options.signal?.aborted ? undefined : ending;
  // The flight gave up on an outage, as its leader wished, but this caller may wait outages out.
  return options.waitMs === Infinity && hasCode(ending.refused, 'unavailable') ? undefined : ending;
}

/** Work may run under another call's lease only if the two have the same of these. */
function leaseTerms<T>({ options }: Call<T>): string {
  return JSON.stringify([termsOf(options), options.failsafe, options.autoRenew, options.maxHoldMs]);
}

class SharedFlights {
  readonly #client: ClientContext;
  readonly #flights = new Map<string, Flight<unknown>>();

  constructor(client: ClientContext) {
    this.#client = client;
  }

  async serve<T>(call: Call<T>): Promise<Outcome<T>> {
    for (;;) {
      const ending = await this.#client.lifetime.wait(call.options.signal, (ended) =>
        this.#join(call, ended),
      );
      if (ending && 'threw' in ending) throw ending.threw;
      if (ending) return ending;
    }
  }

  /** Joins the key's flight, or starts one. */
  #join<T>(call: Call<T>, ended: Signal): Promise<Ending<T> | undefined> {
    const client = this.#client;
    const { host, lifetime } = client;
    const { key, options } = call;
    // A caller must not be served by work that ran under a narrower lock than it asked for.
    const name = `${options.minScope ?? 'none'} ${key}`;
    const joined = this.#flights.get(name) as Flight<T> | undefined;

    return new Promise((resolve) => {
      const listeners: Cancel[] = [];
      let cancelDeadline: Cancel | undefined;
      let start: (handle: LeaseHandle) => void;
      // This is chained here so that the work runs in its own caller's async context, whoever started the flight.
      const worked = new Promise<LeaseHandle>((granted) => {
        start = granted;
      }).then((handle) => this.#resultOf(flight, handle));

      const leave = (ending: Ending<T>) => {
        caller.stopWaiting();
        flight.callers.delete(caller);
        if (flight.callers.size > 0 || flight.working) return resolve(ending);
        this.#forget(flight);
        flight.abandon.abort(new Error('Every caller has left.'));
        resolve(waitBriefly(host, flight.finished ?? Promise.resolve()).then(() => ending));
      };
      const caller: Caller<T> = {
        call,
        waiting() {
          cancelDeadline ??= onDeadline(client, call, flight, (refused) => leave({ refused }));
        },
        stopWaiting() {
          cancelDeadline?.();
          for (const unlisten of listeners) unlisten();
        },
        work(handle) {
          start(handle);
          return worked;
        },
        finish(ending) {
          caller.stopWaiting();
          resolve(caller === flight.leader ? ending : endingFor(client, call, flight.leader.call, ending));
        },
      };
      const flight: Flight<T> = joined ?? {
        name,
        callers: new Set(),
        leader: caller,
        abandon: new Abort(),
      };

      flight.callers.add(caller);
      if (flight.isWaiting) caller.waiting();
      if (flight.position !== undefined) tell(options.onQueued, flight.position);
      listeners.push(
        onAbort(options.signal, (threw) => leave({ threw })),
        // While a closing client lets the work drain, those who wait for its result go on waiting.
        onAbort(ended, (threw) => listeners.push(onAbort(flight.working ?? ended, () => leave({ threw })))),
      );
      if (joined) return;
      this.#flights.set(name, flight as Flight<unknown>);
      flight.finished = lifetime.track(async () => {
        const ending = await this.#fly(flight).catch((threw) => ({ threw }));
        this.#forget(flight);
        for (const each of flight.callers) each.finish(ending);
      });
    });
  }

  #fly<T>(flight: Flight<T>): Promise<Outcome<T>> {
    const onWaiting = (mayBeFree?: boolean, note?: string) => {
      Object.assign(flight, { isWaiting: true, mayBeFree, note, position: undefined });
      for (const caller of flight.callers) caller.waiting();
    };
    const onQueued = (position: number) => {
      flight.position = position;
      for (const { call } of flight.callers) tell(call.options.onQueued, position);
    };

    const asker = flight.leader;
    return fly(this.#client, asker.call, flight.abandon, { onWaiting, onQueued }, (taken) => {
      if (flight.leader.call.options.signal?.aborted) flight.leader = [...flight.callers][0] ?? flight.leader;
      if (isDone(taken)) return this.#resultOf(flight, taken);
      if (leaseTerms(flight.leader.call) !== leaseTerms(asker.call)) {
        // The flight ends in the asker's abort, after which each of the others asks for itself.
        flight.leader = asker;
        return taken.release({ unused: true }).then(() => Promise.reject(asker.call.options.signal?.reason));
      }
      flight.working = taken.interrupted;
      taken.isWorking = true;
      onWaiting();
      flight.leader.stopWaiting();
      // Work that has lost its lease may be hung, so later callers ask for themselves.
      onAbort(taken.interrupted, () => this.#forget(flight));
      return flight.leader.work(taken);
    });
  }

  #resultOf<T>(flight: Flight<T>, taken: LeaseHandle | Done): Promise<Found<T> | undefined> {
    return resultOf(this.#client, flight.leader.call, taken, () => {
      // A caller that comes after this must not be given an outcome from before it asked.
      this.#forget(flight);
      return [...flight.callers].some((caller) => caller !== flight.leader);
    });
  }

  #forget(flight: { name: string }): void {
    if (this.#flights.get(flight.name) === flight) this.#flights.delete(flight.name);
  }
}

export function sharedFlights(client: ClientContext): JoinFlight {
  const flights = new SharedFlights(client);
  return (call) => flights.serve(call);
}
