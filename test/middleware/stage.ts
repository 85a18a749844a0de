/** What a test application's handlers work on. It shares no promise between requests, so a Worker can use it. */
export function createStage() {
  const counts = new Map();
  const notes = new Map();
  const opened = new Set();
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  return {
    /** Loses updates unless its callers take turns. */
    async count(key) {
      const count = (counts.get(key) ?? 0) + 1;
      await pause(2);
      counts.set(key, count);
      return count;
    },
    note: (key, note) => void notes.set(key, [...(notes.get(key) ?? []), note]),
    notes: (key) => notes.get(key) ?? [],
    open: (key) => opened.add(key).size,
    async untilOpened(key, meanwhile = () => {}) {
      while (!opened.has(key)) await Promise.all([pause(20), meanwhile()]);
    },
  };
}
