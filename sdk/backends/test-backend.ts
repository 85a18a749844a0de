import { flag } from '../../src/core/fields.ts';
import { parse } from '../../src/core/schema.ts';
import { type Line, unreachable } from '../../src/leasing/link.ts';
import { LinkGrantor } from '../../src/leasing/link-grantor.ts';
import { type Backend, defineBackend } from '../backend.ts';
import { type MemoryLine, memoryLinks } from './memory.ts';

export interface TestBackend extends Backend {
  /** While it is unreachable, calls and waits fail as in an outage. Leases stay until they run out. */
  setReachable(up: boolean): void;
}

let made = 0;

/** Stands in for the service in an application's tests: in memory, with scope `global`, and with outages on demand. */
export function testBackend(): TestBackend {
  const linkFor = memoryLinks();
  const lines = new Set<MemoryLine>();
  const outage = unreachable('The test backend is set to unreachable.', 'silent');
  let reachable = true;

  function severable(line: MemoryLine): Line {
    lines.add(line);
    return {
      longestWaitMs: line.longestWaitMs,
      // No news gets through an outage: the holder finds out by its own deadline, or when it renews.
      lost: line.lost.then((reason) => (reachable ? reason : new Promise<never>(() => {}))),
      send: async (request, onQueued) => (reachable ? line.send(request, onQueued) : outage),
      close(settled) {
        lines.delete(line);
        line.close(settled);
      },
    };
  }

  const backend = defineBackend({
    // So that it can be a member of a failover or quorum.
    name: `test-${++made}`,
    connect(platform) {
      const link = linkFor(platform);
      const open = (key: string) => severable(link.open(key));
      return new LinkGrantor({ ...link, open, probe: async () => reachable }, 'global', platform);
    },
  });

  return Object.assign(backend, {
    setReachable(up: boolean) {
      reachable = parse(flag, up, 'up');
      if (!reachable) for (const line of lines) line.answerAll(outage);
    },
  });
}
