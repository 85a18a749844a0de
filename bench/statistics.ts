/** A figure over several rounds. */
export interface Spread {
  median: number;
  min: number;
  max: number;
}

function ascending(values: readonly number[]): Float64Array {
  if (values.length === 0) throw new RangeError('There is nothing to summarise. Raise --seconds.');
  return Float64Array.from(values).sort();
}

/** By nearest rank, so that the answer is a value that was observed. */
export function percentile(values: readonly number[], percent: number): number {
  const rank = Math.max(1, Math.ceil((percent * values.length) / 100));
  return ascending(values)[rank - 1] as number;
}

export function median(values: readonly number[]): number {
  const sorted = ascending(values);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] as number) + (sorted[Math.ceil(middle)] as number)) / 2;
}

export function spread(values: readonly number[]): Spread {
  return { median: median(values), min: Math.min(...values), max: Math.max(...values) };
}

/** Jain's index: 1 when all shares are equal, 1/n when one of n has everything. */
export function fairness(shares: readonly number[]): number {
  const sum = shares.reduce((total, share) => total + share, 0);
  const squares = shares.reduce((total, share) => total + share * share, 0);
  return (sum * sum) / (shares.length * squares);
}
