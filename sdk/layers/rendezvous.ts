/**
 * Rendezvous hashing: a key ranks the members by a hash of its own bytes and each member's name, so that
 * removing a member moves only that member's keys. Clients of different versions must agree, so neither
 * the hash nor the order may ever change.
 */
export function rankFor<T extends { name: string }>(key: string, membersByName: T[]): T[] {
  return membersByName
    .map((member) => ({ member, score: hash(`${member.name}\0${key}`) }))
    .sort((a, b) => b.score - a.score)
    .map(({ member }) => member);
}

/** 32-bit FNV-1a over UTF-8, then MurmurHash3's finaliser, without which similar names get similar scores. */
function hash(text: string): number {
  let state = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(text)) state = Math.imul(state ^ byte, 0x01000193);
  state = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
  state = Math.imul(state ^ (state >>> 13), 0xc2b2ae35);
  return (state ^ (state >>> 16)) >>> 0;
}
