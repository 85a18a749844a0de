// Moves money between two accounts under both of their locks. The fences stop a holder that was paused
// past its lease from overwriting its successor's work.
// Usage: node examples/transfer.ts BANK.db FROM TO AMOUNT
import { DatabaseSync } from 'node:sqlite';
import { fileURLToPath } from 'node:url';
import { createLocks, type MultiLease } from 'herdlock';

export function openBank(path: string): DatabaseSync {
  const bank = new DatabaseSync(path, { timeout: 10_000 });
  bank.exec(`CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, balance INTEGER, fence INTEGER DEFAULT 0);
             INSERT OR IGNORE INTO accounts (name, balance) VALUES ('checking', 100), ('savings', 100)`);
  return bank;
}

/** The read records the fence too. Otherwise an old holder could still write between this read and our write. */
export function readBalance(bank: DatabaseSync, lease: MultiLease, name: string): number {
  const row = bank
    .prepare('UPDATE accounts SET fence = :fence WHERE name = :name AND fence <= :fence RETURNING balance')
    .get({ name, fence: lease.fenceOf(`account:${name}`) });
  if (!row) throw new Error(`${name} does not exist, or has a newer holder.`);
  return Number(row.balance);
}

export function writeBalances(bank: DatabaseSync, lease: MultiLease, balances: Record<string, number>): void {
  const write = bank.prepare('UPDATE accounts SET balance = :balance WHERE name = :name AND fence = :fence');
  bank.exec('BEGIN IMMEDIATE');
  for (const [name, balance] of Object.entries(balances)) {
    if (write.run({ name, balance, fence: lease.fenceOf(`account:${name}`) }).changes === 0) {
      bank.exec('ROLLBACK');
      throw new Error(`${name} has a newer holder.`);
    }
  }
  bank.exec('COMMIT');
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [path, from, to, given] = process.argv.slice(2);
  const amount = Number(given);
  if (!path || !from || !to || from === to || !(Number.isInteger(amount) && amount > 0)) {
    throw new Error('Give a file, two different accounts and a whole amount.');
  }
  const bank = openBank(path);
  const locks = createLocks();
  await locks.withLock(
    // The order does not matter: transfers in opposite directions cannot deadlock.
    [`account:${from}`, `account:${to}`],
    (lease) => {
      const left = readBalance(bank, lease, from) - amount;
      if (left < 0) throw new Error(`${from} has too little.`);
      writeBalances(bank, lease, { [from]: left, [to]: readBalance(bank, lease, to) + amount });
    },
    // Only these leases have fences.
    { minScope: 'global' },
  );
  console.log(`moved ${amount} from ${from} to ${to}`);
  await locks.close();
}
