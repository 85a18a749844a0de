import { createHash } from 'node:crypto';

export type Dice = ReturnType<typeof dice>;

/** A stream of choices that depends only on the seed and the stream's name. */
export function dice(seed: number, name: string) {
  let throws = 0;
  const next = () => createHash('sha256').update(`${seed}/${name}/${throws++}`).digest().readUInt32BE();
  const between = (least: number, most: number) => least + (next() % (most - least + 1));
  return {
    between,
    pick: <T>(items: readonly T[]) => items[between(0, items.length - 1)] as T,
    shuffle: <T>(items: readonly T[]) =>
      items
        .map((item) => ({ item, rank: next() }))
        .sort((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}
