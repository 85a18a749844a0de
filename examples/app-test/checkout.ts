import type { Locks } from 'herdlock';

export interface Order {
  id: string;
  paid: boolean;
}

/** Charges an order once, however often its button is clicked. It takes `locks`, so that a test can pass its own. */
export function checkOut(locks: Locks, order: Order, charge: () => Promise<void>): Promise<void> {
  return locks.withLock(
    `order:${order.id}`,
    async () => {
      if (order.paid) return;
      await charge();
      order.paid = true;
    },
    { waitMs: 5000, minScope: 'global' },
  );
}
