/** Figures as the page words them. */

export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days > 0) return `${days}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** Returns the count with the words that agree with it, as in "1 key is" and "2 keys are". */
export const counted = (count, one, many) => `${count} ${count === 1 ? one : many}`;

/** How much of its key a holder or a waiter takes. */
export function shareOf({ weight, limit = 1 }) {
  if (limit === null) return 'shared';
  return limit === 1 ? 'exclusive' : `weight ${weight}, limit ${limit}`;
}
