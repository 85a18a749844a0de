import { Call, type Stage } from './call.ts';
import type { Client } from './cast.ts';

/** Several callers of one client take one key again and again with `keepMs`, which is what makes it keep the key. */
export async function burst(stage: Stage, client: Client, who: string, untilMs: number): Promise<void> {
  const { chance, timeline } = stage.world;
  const key = chance.pick(stage.cast.keys);
  const callers = chance.pick([1, 1, 1, 2, 4, 20]);
  const longestPauseMs = chance.pick([5, 100, 1500]);
  let callsLeft = chance.whole(5, 30);
  await Promise.all(
    Array.from({ length: callers }, async (_, at) => {
      while (callsLeft-- > 0 && timeline.nowMs < untilMs && !client.isClosed) {
        await new Call(stage, client, `${who}.${at + 1}`, key).run();
        if (chance.hits(0.8)) await client.machine.sleep(chance.span(1, longestPauseMs));
      }
    }),
  );
}
