import type { Share } from '../../../src/protocol/messages.ts';

export interface Portion {
  weight: number;
  limit: number;
}

export function portionOf({ weight = 1, limit = 1, shared }: Share): Portion {
  return { weight, limit: shared ? Infinity : limit };
}

export function exceedsLimit(together: Portion[]): boolean {
  const weight = together.reduce((sum, each) => sum + each.weight, 0);
  return together.some((each) => weight > each.limit);
}
