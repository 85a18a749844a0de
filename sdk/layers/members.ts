import {
  type Done,
  type Grant,
  isOutage,
  type Locker,
  type LockRequest,
  narrowest,
  type Scope,
  type WaitOptions,
} from '../../src/leasing/locker.ts';
import { LISTED_WAITERS } from '../../src/protocol/limits.ts';
import { hasCode, LockError } from '../../src/protocol/lock-error.ts';
import type { KeyReport } from '../../src/protocol/messages.ts';
import { list, parse } from '../../src/protocol/schema.ts';
import { compareBytes, quote } from '../../src/protocol/text.ts';
import { type Backend, backendField, defineBackend, partsOf } from '../backends/backend.ts';
import type { Platform } from '../platform/platform.ts';
import { groupWatch } from './group-watch.ts';
import { MarkedDown, withHealth } from './health.ts';

const MAX_MEMBERS = 64;

export interface Member {
  name: string;
  locker: Locker;
}

export function acquireFrom(member: Member, request: LockRequest, wait: WaitOptions): Promise<Grant | Done> {
  return withMemberInErrors(member, member.locker.acquire(request, wait));
}

export type AcquireFrom = typeof acquireFrom;

/** One client's members of a `failover` or `quorum`, in the order of their names, each with its own health. */
export class Members {
  readonly all: Member[];
  /** How many must answer for the group to work. */
  readonly need: number;
  readonly scope: Scope;

  constructor(all: Member[], need: number) {
    this.all = all;
    this.need = need;
    this.scope = narrowest(all.map(({ locker }) => locker.scope));
  }

  /** Asks every member at once. It returns the answers of those that can be reached, in order, if they are enough. */
  async askEach<T>(ask: (locker: Locker) => Promise<T>): Promise<T[]> {
    const outcomes = await Promise.allSettled(
      this.all.map((member) => withMemberInErrors(member, ask(member.locker))),
    );
    const answers: T[] = [];
    const outages: LockError[] = [];
    for (const outcome of outcomes) {
      if (outcome.status === 'fulfilled') answers.push(outcome.value);
      else if (hasCode(outcome.reason, 'unavailable')) outages.push(outcome.reason);
      else throw outcome.reason;
    }
    if (answers.length < this.need) throw this.tooFew(outages);
    return answers;
  }

  /**
   * Runs one call's `take`, which asks members through the function that it is passed. A member that is marked down
   * may be back by now. So if the call fails and such members could make the difference, it runs once more with them.
   */
  async withSecondChance<T>(wait: WaitOptions, take: (acquire: AcquireFrom) => Promise<T>): Promise<T> {
    const failures = new Map<Member, LockError>();
    const acquire =
      (evenIfDown: boolean): AcquireFrom =>
      (member, request, options) => {
        const failure = evenIfDown && failures.get(member);
        if (failure && !(failure instanceof MarkedDown)) return Promise.reject(failure);
        return acquireFrom(member, request, { ...options, evenIfDown }).catch((error) => {
          if (isOutage(error, options)) failures.set(member, error);
          throw error;
        });
      };
    try {
      return await take(acquire(false));
    } catch (error) {
      const failed = [...failures.values()].filter((failure) => !(failure instanceof MarkedDown)).length;
      if (!isOutage(error, wait) || failed === failures.size || this.all.length - failed < this.need)
        throw error;
      return take(acquire(true));
    }
  }

  tooFew(outages: LockError[]): LockError {
    const count = `${outages.length} of ${this.all.length} members cannot be reached, and ${this.need} must answer.`;
    return new LockError('unavailable', `${count} ${outages[0]?.message}`);
  }

  /** It settles as soon as enough have answered, so a silent member does not delay it. */
  probe(): Promise<LockError | undefined> {
    return new Promise((resolve) => {
      const problems: LockError[] = [];
      let up = 0;
      const probes = this.all.map(async ({ locker }) => {
        const problem = await locker.probe();
        if (problem) problems.push(problem);
        else if (++up === this.need) resolve(undefined);
      });
      void Promise.all(probes).then(() =>
        resolve(problems.find(({ code }) => code !== 'unavailable') ?? this.tooFew(problems)),
      );
    });
  }

  async close(): Promise<void> {
    await Promise.all(this.all.map(({ locker }) => locker.close()));
  }
}

/** Names which member it was that refused a token, since each has its own. */
function withMemberInErrors<T>({ name }: Member, call: Promise<T>): Promise<T> {
  return call.catch((error) => {
    if (!hasCode(error, 'unauthorized', 'forbidden')) throw error;
    throw new LockError(error.code, `Member ${quote(name)}: ${error.message}`);
  });
}

export function joinQueues(reports: KeyReport[]): Omit<KeyReport, 'holders'> {
  const { holders, ...records } = Object.assign({}, ...reports) as KeyReport;
  return {
    ...records,
    waiting: reports.reduce((sum, report) => sum + report.waiting, 0),
    waiters: reports.flatMap((report) => report.waiters).slice(0, LISTED_WAITERS),
  };
}

/** What a kind of group decides. Every kind is watched in the same way. */
export type Group = Omit<Locker, 'watch'>;

/** Checks the members once, and makes each client its own `Members`. */
export function defineGroup(
  backends: unknown,
  need: (size: number) => number,
  join: (members: Members, host: Platform) => Group,
): Backend {
  const given = parse(list(backendField, MAX_MEMBERS, 'backends'), backends, 'members');
  const named = given.map(partsOf).map(({ name, connect }, index) => {
    if (name === undefined) {
      throw new LockError('invalid', `Member ${index + 1} has no name. Give it a url or a name.`);
    }
    return { name, connect };
  });
  named.sort((a, b) => compareBytes(a.name, b.name));
  const twin = named.find(({ name }, index) => name === named[index + 1]?.name);
  if (twin)
    throw new LockError('invalid', `Two members are named ${quote(twin.name)}. Give each deployment once.`);

  return defineBackend({
    places: given.flatMap((backend) => partsOf(backend).places),
    connect(host, emit) {
      const all = named.map(({ name, connect }) => ({
        name,
        locker: withHealth(connect(host, emit), host),
      }));
      const group = join(new Members(all, need(all.length)), host);
      const watches = all.map(
        (member): Locker['watch'] =>
          (...watch) =>
            withMemberInErrors(member, member.locker.watch(...watch)),
      );
      return { ...group, watch: groupWatch(group, watches, host) };
    },
  });
}
