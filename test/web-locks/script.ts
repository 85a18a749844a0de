// Seeded random scripts for a LockManager, and what a manager does with them.
import * as fc from 'fast-check';

const name = fc.constantFrom('a', 'a', 'b');
const mode = fc.constantFrom('exclusive', 'shared');
const pick = fc.nat(20);
const request = fc.record({ do: fc.constantFrom('plain', 'abortable', 'ifAvailable'), name, mode });

/** Each step is made in one tick: a burst of requests, or one release, failure, abort or theft. */
const step = fc.oneof(
  { weight: 3, arbitrary: fc.array(request, { minLength: 1, maxLength: 4 }) },
  { weight: 4, arbitrary: fc.tuple(fc.record({ do: fc.constantFrom('return', 'throw', 'abort'), pick })) },
  {
    weight: 1,
    arbitrary: fc.tuple(fc.record({ do: fc.constant('steal'), name, mode: fc.constant('exclusive') })),
  },
);

export const scripts = (count: number, seed: number) =>
  fc.sample(fc.array(step, { minLength: 15, maxLength: 25 }), { numRuns: count, seed });

/** Plays steps on one manager. Its names start with `prefix`. */
export function player(manager, prefix: string) {
  const requests = [];
  const ended = Promise.withResolvers();
  const grants = { a: [], b: [] };
  const inState = (state) => requests.filter((each) => each.state === state);

  function ask({ do: kind, name, mode }) {
    const mine = { id: requests.length, name, mode, state: 'pending', abort: new AbortController() };
    requests.push(mine);
    const signal = kind === 'abortable' ? mine.abort.signal : undefined;
    const options = { mode, signal, ifAvailable: kind === 'ifAvailable', steal: kind === 'steal' };
    const callback = (lock) => {
      if (!lock) return 'unavailable';
      grants[name].push({ id: mine.id, mode: lock.mode, name: lock.name });
      mine.state = 'held';
      return Promise.race([
        ended.promise,
        new Promise((resolve, reject) => Object.assign(mine, { resolve, reject })),
      ]);
    };
    manager.request(prefix + name, options, callback).then(
      (result) => Object.assign(mine, { state: result }),
      (error) => Object.assign(mine, { state: error.name }),
    );
  }

  const live = () => requests.filter(({ state }) => state === 'pending' || state === 'held');

  /**
   * Node keeps an aborted request in its queue, where the standard removes it. That shows only if a writer is
   * aborted behind a reader, so the scripts leave that case to a test of its own.
   */
  const mayAbort = ({ id, name, mode }) =>
    mode === 'shared' || live().findLast((each) => each.name === name && each.id < id)?.mode !== 'shared';

  function act(action) {
    const among = (list) => list[action.pick % list.length];
    if (action.do === 'return') among(inState('held'))?.resolve('returned');
    else if (action.do === 'throw') among(inState('held'))?.reject(new RangeError());
    else if (action.do === 'abort') among(live().filter(mayAbort))?.abort.abort();
    // Stealing ahead of waiters is the stated difference, and has a test of its own.
    else if (action.do !== 'steal' || !inState('pending').some(({ name }) => name === action.name))
      ask(action);
  }

  return {
    play: (actions) => actions.forEach(act),
    /** Lets every callback return, since a client that closes waits for them. */
    end: ended.resolve,
    waiting: (name) => inState('pending').filter((each) => each.name === name).length,
    async observe() {
      const { held, pending } = await manager.query();
      const modes = (list, start) =>
        ['a', 'b'].map((name) => list.filter((each) => each.name === start + name).map(({ mode }) => mode));
      // Node lists aborted requests as pending, and calls back a microtask late if there is a signal.
      const isNodes = manager === navigator.locks;
      return {
        states: requests.map(({ state }) => state),
        grants: Object.values(grants).map((list) => list.toSorted((a, b) => (isNodes ? a.id - b.id : 0))),
        held: modes(held, prefix),
        pending: isNodes ? modes(inState('pending'), '') : modes(pending, prefix),
      };
    },
  };
}
