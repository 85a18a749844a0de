import type { KeyStatus } from '../../sdk/index.ts';

export const ownersIn = ({ holders }: KeyStatus) => holders.map(({ owner }) => owner);

/** Reads a watch until the key has just these holders, and returns that status. The watch stays open. */
export async function untilOwners(watch: AsyncIterator<KeyStatus>, owners: string[]) {
  for (;;) {
    const { value } = await watch.next();
    if (ownersIn(value).join() === owners.join()) return value as KeyStatus;
  }
}
