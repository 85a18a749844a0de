/** Who would get a key if a lease ended. The service decides; a test holds this forecast to its rules. */

const MAX_HOLDERS = 1000;

/** Returns the weight of these holders or waiters together, and the smallest limit that any of them set. */
export function loadOf(claims) {
  return {
    weight: claims.reduce((sum, { weight }) => sum + weight, 0),
    limit: Math.min(...claims.map(({ limit = 1 }) => limit ?? Infinity)),
  };
}

/** Returns the holders that would stay if the lease with this fence ended, and the waiters that would join them. */
export function forecast({ holders, waiters }, fence) {
  const staying = holders.filter((holder) => holder.fence !== fence);
  const admitted = [];
  for (const waiter of waiters) {
    const together = [...staying, ...admitted, waiter];
    const { weight, limit } = loadOf(together);
    // Nobody passes a waiter that does not fit.
    if (weight > limit || together.length > MAX_HOLDERS) break;
    admitted.push(waiter);
  }
  return { staying, admitted };
}
