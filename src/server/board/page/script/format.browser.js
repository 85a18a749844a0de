/** Figures as the page words them. */
import { named } from './names.browser.js';

export const bytesIn = (text) => new TextEncoder().encode(text).length;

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
export function shareOf({ weight, limit = 1, mode }) {
  if (mode === 'rate') return `cost ${weight}, rate ${limit}`;
  if (limit === null) return 'shared';
  return limit === 1 ? 'exclusive' : `weight ${weight}, limit ${limit}`;
}

export function describeOnce({ attempts, succeededAgoMs, expiresInMs } = {}) {
  if (attempts === undefined) return 'No success is remembered.';
  const tries = counted(attempts, 'attempt', 'attempts');
  if (succeededAgoMs === undefined) return `No success yet, with ${tries} begun.`;
  return `Succeeded ${duration(succeededAgoMs)} ago, after ${tries}. Remembered for ${duration(expiresInMs)} more.`;
}

export const capLabel = ({ limit }) => (limit === 0 ? 'Paused' : `Capped at ${limit}`);

/** Returns the parts of a sentence, for `show`. */
export function describeCap(cap) {
  if (!cap) return ['No cap.'];
  const end = cap.expiresInMs === null ? 'until lifted' : `for ${duration(cap.expiresInMs)} more`;
  return [`${capLabel(cap)} ${end}.`, ...(cap.reason ? [' Reason: ', named(cap.reason)] : [])];
}
