/** Who would get a key if a lease ended. The service decides; a test holds this forecast to its rules. */

const MAX_HOLDERS = 1000;

/** Returns the weight of these holders or waiters together, and the smallest limit that any of them or the cap set. */
export function loadOf(claims, cap) {
  return {
    weight: claims.reduce((sum, { weight }) => sum + weight, 0),
    limit: Math.min(cap?.limit ?? Infinity, ...claims.map(({ limit = 1 }) => limit ?? Infinity)),
  };
}

/** Those who wait for a rate stand in a queue of their own. */
export const queueOf = ({ waiters }) => waiters.filter(({ mode }) => mode !== 'rate');

/** Returns the holders that would stay if the lease with this fence ended, and the waiters that would join them. */
export function forecast(report, fence) {
  const staying = report.holders.filter((holder) => holder.fence !== fence);
  const admitted = [];
  for (const waiter of queueOf(report)) {
    const together = [...staying, ...admitted, waiter];
    const { weight, limit } = loadOf(together, report.cap);
    // Nobody passes a waiter that does not fit.
    if (weight > limit || together.length > MAX_HOLDERS) break;
    admitted.push(waiter);
  }
  return { staying, admitted };
}
