import type { EdgeOptions } from '../../../sdk/backends/edge/edge.ts';
import type { Locks, LocksOptions } from '../../../sdk/client/locks.ts';
import type { Platform } from '../../../sdk/platform/platform.ts';
import { sendThrough } from '../../../sdk/platform/send-through.ts';
import { Witness } from '../checks/witness.ts';
import { Chance } from './chance.ts';
import { Faults } from './faults.ts';
import { fetchOver, type Path } from './http.ts';
import { Machine } from './machine.ts';
import { SDK } from './sdk.ts';
import { Service, TOKEN } from './service.ts';
import { openSocketOver } from './socket.ts';
import type { Surroundings } from './surroundings.ts';
import { Timeline } from './timeline.ts';

export const TEN_MINUTES_MS = 600_000;

/** Services, client processes and the network between them, on one virtual clock. */
export class World implements Surroundings {
  readonly sdk = SDK;
  readonly timeline: Timeline;
  readonly chance: Chance;
  readonly faults: Faults;
  readonly witness: Witness;
  readonly services: Service[] = [];
  readonly machines: Machine[] = [];
  /** The longest that a message takes one way, faults aside. */
  latencyMs = 5;

  constructor(seed: number, traced = false) {
    this.timeline = new Timeline(traced);
    this.chance = new Chance(seed);
    this.faults = new Faults(this.timeline, this.chance);
    this.witness = new Witness(this.timeline, this.services);
  }

  addService(): Service {
    const service = new Service(this, `s${this.services.length + 1}`, this.witness);
    this.services.push(service);
    return service;
  }

  addMachine(): Machine {
    const machine = new Machine(this, `m${this.machines.length + 1}`);
    this.machines.push(machine);
    return machine;
  }

  edge(service: Service, options: Partial<EdgeOptions> = {}) {
    return this.sdk.edge({ url: service.url, token: TOKEN, ...options });
  }

  platform(machine: Machine, sharesIo = true): Platform {
    const paths = new Map<Service, Path>();
    const pathTo = (url: string): Path => {
      const service = this.services.find((each) => url.startsWith(each.url)) as Service;
      const latencyMs = () => this.latencyMs * this.chance.between(0.2, 1);
      if (!paths.has(service))
        paths.set(service, {
          world: this,
          machine,
          service,
          latencyMs,
          idleConnections: sharesIo ? [] : undefined,
        });
      return paths.get(service) as Path;
    };
    const fetch = (url, init) => fetchOver(pathTo(url), url, init);
    const pool = { send: sendThrough(fetch), dropIdle: (url) => pathTo(url).idleConnections?.splice(0) };
    return {
      clock: machine.clock,
      randomBytes: this.chance.bytes,
      keepAlive() {},
      sharesIo,
      fetch,
      pool: () => (sharesIo ? pool : undefined),
      openSocket: (url, _token, events) =>
        openSocketOver(pathTo(url), url, {
          ...events,
          received: (text) => {
            this.witness.keepers.heard(machine, text);
            events.received(text);
          },
        }),
      defaultOwner: machine.name,
      env: () => undefined,
    };
  }

  client(machine: Machine, options: LocksOptions, sharesIo = true): Locks {
    return this.sdk.createLocksOn(this.platform(machine, sharesIo), options);
  }

  /** Lets ten idle minutes pass, after which nothing may be left anywhere. */
  async checkNothingIsLeft(): Promise<void> {
    const { timeline } = this;
    await timeline.pass(TEN_MINUTES_MS);
    for (const { name, timers, connections, isDead } of [
      ...this.machines,
      ...this.services.map((service) => service.machine),
    ]) {
      if (isDead || timers + connections.size === 0) continue;
      timeline.violate(
        'nothing left behind',
        `${name} has ${timers} timers and ${connections.size} connections`,
      );
    }
    for (const { key, rows, alarmAtMs } of this.services.flatMap((service) => [
      ...service.objects.values(),
    ])) {
      if (rows.size === 0 && alarmAtMs === null) continue;
      timeline.violate(
        'nothing left behind',
        `key ${key} has ${rows.size} rows, and its alarm is ${alarmAtMs}`,
      );
    }
    await timeline.pass(0);
  }
}
